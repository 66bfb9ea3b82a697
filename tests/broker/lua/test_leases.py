from unittest.mock import ANY

import pytest

from django_delayq.broker import Client, Leases, PositionReader, get_server
from django_delayq.worker.execution import outcomes
from tests.broker.looking import BASE, commands_run, depths, ids
from tests.project.tasks import echo
from tests.support.claiming import HandWorker


@pytest.fixture
def leases(client):
    return Leases(get_server(), "default")


def reap(leases, worker):
    orphans = leases.claimed_by(worker.owner, gone=True)
    leases.settle([outcomes.lost(job, "killed") for job in orphans])


def test_a_silent_owners_jobs_are_given_up_only_once_its_lease_has_run_out(leases, worker, clock):
    job = echo.enqueue()
    worker.claim()
    clock.advance(10)
    leases.renew([worker.owner])

    clock.advance(14.999)
    assert leases.renew([]) == (0.001, False, ANY, [], False)
    assert leases.claimed_by(worker.owner, gone=False) == []

    clock.advance(0.001)
    assert leases.renew([]).silent_owners == [worker.owner]
    assert ids(leases.claimed_by(worker.owner, gone=False)) == [job.id]


def test_a_lease_ends_once_its_owner_holds_no_job_and_the_next_claim_begins_another(leases, worker):
    echo.enqueue()
    [job] = worker.claim()
    assert not leases.renew([worker.owner]).is_quiet

    worker.succeed(job)
    assert leases.renew([worker.owner]).next_expiry is None
    assert leases.renew([worker.owner]).is_quiet

    echo.enqueue()
    worker.claim()
    assert leases.renew([]).next_expiry == pytest.approx(15, abs=5)


@pytest.mark.real_redis
def test_only_the_claim_that_begins_a_lease_sends_a_hint(worker, client):
    echo.enqueue()
    echo.enqueue()
    with client.pubsub() as hints:
        hints.subscribe(BASE + "lease")
        worker.claim()
        worker.claim()
        hints.ping()

        heard = [hints.get_message(timeout=10)["type"] for _ in range(3)]

    assert heard == ["subscribe", "message", "pong"]


@pytest.mark.real_redis
def test_a_quiet_queue_costs_the_same_at_any_number_of_processes(leases, client):
    leases.renew([])
    client.config_resetstat()

    leases.renew([f"process:{number}" for number in range(16)])

    assert commands_run(client).keys() - {"config|resetstat"} == {
        "evalsha",
        "hmget",
        "time",
        "exists",
    }


def test_the_lookout_sees_the_position_that_a_renewal_does(leases, client):
    lookout = PositionReader(get_server(), Client(get_server()))
    assert lookout.position("default") is None
    assert leases.renew([]).stored == (first := lookout.position("default"))

    client.hset(BASE + "meta", "stored", "5-1")

    assert leases.renew([]).stored == lookout.position("default") != first


def test_an_owner_is_not_mistaken_for_one_whose_name_begins_alike(leases, worker):
    echo.enqueue()
    worker.claim()

    assert leases.claimed_by(worker.owner[:-1], gone=True) == []
    assert depths() == {"running": 1}


@pytest.mark.parametrize("end", ["succeed", "retry", "bury"])
@pytest.mark.parametrize("since", ["returned", "taken over", "claimed again", "finished"])
def test_a_late_settlement_changes_nothing(leases, worker, client, end, since):
    job = echo.enqueue()
    [stale] = worker.claim()
    reap(leases, worker)
    if since != "returned":
        successor = worker if since == "claimed again" else HandWorker()
        [fresh] = successor.claim()
        if since == "finished":
            successor.succeed(fresh)
    before = job.info(), depths(), client.xlen(BASE + "events")

    assert getattr(worker, end)(stale) is None

    assert (job.info(), depths(), client.xlen(BASE + "events")) == before


def test_a_job_that_was_lost_twice_is_given_only_to_a_process_of_its_own(leases, worker):
    job = echo.enqueue()
    for _ in range(2):
        worker.claim()
        reap(leases, worker)

    assert worker.claim() == []
    assert leases.renew([]).has_poison_jobs
    assert not leases.renew([worker.owner]).is_quiet
    assert not leases.renew([]).is_quiet
    assert ids(HandWorker(isolated=True).claim()) == [job.id]
    assert not leases.renew([]).has_poison_jobs


def test_a_suspect_that_is_rescheduled_is_an_ordinary_timer_again(leases, worker, clock):
    job = echo.enqueue()
    for _ in range(2):
        worker.claim()
        reap(leases, worker)

    job.reschedule(delay=5)

    assert worker.claims.exchange(1).wait == 5


@pytest.mark.real_redis
def test_a_claim_that_redis_has_forgotten_is_not_run_twice_by_its_process(client):
    job, worker = echo.enqueue(), HandWorker()
    before = {key: client.dump(key) for key in client.keys("delayq:*")}
    [running] = worker.claim()
    client.flushall()
    for key, value in before.items():
        client.restore(key, 0, value)

    assert worker.claim() == []

    worker.succeed(running, 42)
    assert job.result(0) == 42
