"""Guarded claims stop at any sign that Redis has been away, until they are cleared again.

Timers also wait for a relay of the outbox.
"""

import pytest

from django_delayq.broker import Claims, Client, EventStream, Position, get_server
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, declare_task, do_chores


@pytest.fixture
def claims(clock):
    claims = Claims(Client(get_server(), "guarded"), "default", 15, has_barrier=True)
    echo.enqueue()
    assert claims.exchange(1).jobs == []
    claims.permit = claims.required_permit
    return claims


def assert_stopped_until_cleared(claims):
    assert (claims.exchange(1).jobs, claims.may_claim) == ([], False)
    claims.permit = claims.required_permit
    assert len(claims.exchange(1).jobs + claims.exchange(1).jobs) == 1


@pytest.mark.real_redis
def test_a_new_connection_claims_nothing(claims, client):
    client.client_kill_filter(_type="normal", skipme=True)

    assert_stopped_until_cleared(claims)


def test_a_new_epoch_claims_nothing(claims, client, clock):
    client.flushall()
    clock.advance(0.001)
    echo.enqueue()

    assert_stopped_until_cleared(claims)


def test_a_setback_that_an_auditor_has_found_claims_nothing(claims, clock):
    clock.advance(0.001)
    stream = EventStream(get_server(), "default")
    epoch = stream.next_batch(Position()).stored.epoch
    assert stream.next_batch(Position(epoch)).events

    assert stream.next_batch(Position(epoch, "9999999999999-0")).status == "partial_loss"

    assert_stopped_until_cleared(claims)


def test_a_silence_of_the_same_redis_stops_no_claim(claims, clock):
    clock.advance(60)

    assert len(claims.exchange(1).jobs) == 1


@pytest.mark.real_redis
def test_another_primary_behind_the_same_connection_claims_nothing(claims, client, clock):
    client.hset("delayq:{default}:meta", "primary", "0" * 40)
    clock.advance(0.5)

    assert_stopped_until_cleared(claims)


@pytest.mark.parametrize("kind", ["timer", "limited", "retry", "dependent"])
def test_a_job_that_fell_due_since_the_last_relay_is_not_claimed(clock, scratch_registry, kind):
    other, worker = HandWorker(), HandWorker()
    worker.claims.record_relay(clock.millis * 1000)
    if kind in ("timer", "limited"):
        task = declare_task(concurrency=1) if kind == "limited" else echo
        job = task.using(delay=1).enqueue()
    else:
        job = echo.enqueue()
        [running] = other.claim()
    if kind == "retry":
        other.retry(running, delay=1)
    clock.advance(1)
    if kind == "dependent":
        job = echo.using(after=job).enqueue()
        other.succeed(running)
        do_chores()

    reply = worker.claims.exchange(1)
    assert (reply.jobs, reply.needs_relay, job.state) == ([], True, "ready")

    worker.claims.record_relay(clock.millis * 1000)
    assert [claimed.id for claimed in worker.claim()] == [job.id]


def test_a_claim_takes_from_a_line_only_the_jobs_that_were_due_by_the_relay(
    clock, scratch_registry, worker
):
    task = declare_task(concurrency=100)
    cleared = task.using(delay=1).enqueue_many([(), ()])
    task.using(delay=1.001).enqueue()
    clock.advance(1)
    worker.claims.record_relay(clock.millis * 1000)
    clock.advance(1)

    reply = worker.claims.exchange(10)

    assert [job.id for job in reply.jobs] == [job.id for job in cleared]
    assert reply.needs_relay


@pytest.mark.parametrize("concurrency", [None, 2])
@pytest.mark.parametrize(("recent", "cleared"), [(0, 1), (3600, 0), (3600, 1)])
def test_a_job_overtakes_a_timer_of_higher_priority_only_beside_one_just_cleared(
    clock, scratch_registry, monkeypatch, concurrency, recent, cleared
):
    monkeypatch.setattr("django_delayq.broker.claims._RELAY_IS_RECENT", recent)
    worker = HandWorker()
    urgent = declare_task(concurrency=concurrency).using(delay=1, priority="high")
    first = [urgent.enqueue() for _ in range(cleared)]
    clock.advance(1)
    worker.claims.record_relay(clock.millis * 1000)
    first.insert(0, echo.using(priority=100).enqueue())
    urgent.enqueue()
    clock.advance(1)
    immediate = echo.enqueue()

    expected = [*first, immediate] if recent and cleared else first
    assert [job.id for job in worker.claim(5)] == [job.id for job in expected]
