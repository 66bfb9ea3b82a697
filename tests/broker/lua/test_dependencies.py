"""Dependencies, as far as Redis alone decides them."""

from contextlib import suppress
from decimal import Decimal

import pytest

from django_delayq import CurrentJob, JobFailed, JobNotFound, SerializationError, get_queue
from django_delayq.broker import Dependencies, Leases, get_server
from django_delayq.core.ids import new_token
from django_delayq.worker.execution import outcomes
from tests.broker.looking import BASE, commands_run, depths, drain, ids, lasting_keys, listed
from tests.project.tasks import echo, mark_mail
from tests.support.claiming import HandWorker, do_chores

QUEUES = ("default", "mail")


@pytest.fixture(autouse=True)
def _without_records(client, configure):
    configure(AUDIT="off")


def expire(job, worker, clock):
    clock.advance(100)
    worker.claim()


def discard(job, worker, clock):
    worker.bury(*worker.claim())
    job.discard()


FAILURES = {"cancelled": lambda job, *_: job.cancel(), "expired": expire, "discarded": discard}


@pytest.mark.parametrize("linked", ["before", "after"])
@pytest.mark.parametrize("queue", QUEUES)
def test_a_job_waits_until_all_its_prerequisites_have_succeeded(worker, client, queue, linked):
    first, second = echo.enqueue_many([(), ()])
    dependent = echo.using(queue=queue, after=[first, second.id]).enqueue()
    if linked == "before":
        do_chores(*QUEUES)
    claimed = worker.claim(5)

    worker.succeed(claimed[1], Decimal("2.5"))
    do_chores(*QUEUES)
    assert (dependent.state, listed("waiting", queue)) == ("waiting", [dependent])
    assert depths(queue)["waiting"] == 1

    worker.succeed(claimed[0])
    do_chores(*QUEUES)
    [started] = (own := HandWorker(queue)).claim(5)
    assert CurrentJob(started).results() == [None, Decimal("2.5")]
    assert CurrentJob(started).prerequisites == [first.id, second.id]

    own.succeed(started)
    assert lasting_keys(client) == set()
    assert not client.keys("*:end:*") + client.keys("*:awaited:*")


def test_a_prerequisite_may_have_finished_before_the_call(worker):
    first = echo.enqueue()
    worker.succeed(*worker.claim(), "done")

    echo.using(after=first).enqueue()
    do_chores()

    assert CurrentJob(*worker.claim()).results() == ["done"]


def test_results_outlast_keep_result_and_the_dependents_own_death(declare, worker, client):
    first = declare(keep_result=0).enqueue()
    dependent = echo.using(after=first).enqueue()
    worker.succeed(*worker.claim(), 7)
    do_chores()
    assert not client.keys("*:end:*") + client.keys("*:finished:*")
    worker.bury(*worker.claim())

    dependent.replay()

    assert CurrentJob(*worker.claim()).results() == [7]


def test_a_result_that_could_not_be_stored_raises_only_when_it_is_read(worker):
    echo.using(after=echo.enqueue()).enqueue()
    worker.succeed(*worker.claim(), object())
    do_chores()

    with pytest.raises(SerializationError, match="succeeded, but its result"):
        CurrentJob(*worker.claim()).results()


def test_a_dead_prerequisite_leaves_dependents_waiting_and_its_replay_resumes_them(worker, clock):
    first = echo.enqueue()
    dependent = echo.using(after=first).enqueue()
    worker.bury(*worker.claim())
    for _ in range(3):
        do_chores()
        clock.advance(86_400)
    assert dependent.state == "waiting"

    first.replay()
    worker.run_all()
    do_chores()

    assert ids(worker.claim()) == [dependent.id]


@pytest.mark.parametrize("linked", ["before", "after"])
@pytest.mark.parametrize("state", FAILURES)
def test_a_prerequisite_that_cannot_succeed_cancels_all_that_follow(
    worker, clock, client, state, linked
):
    first = echo.using(expires=50).enqueue()
    second = mark_mail.using(after=first).enqueue("x")
    third = echo.using(after=second).enqueue()
    if linked == "before":
        do_chores(*QUEUES)

    FAILURES[state](first, worker, clock)
    do_chores(*QUEUES)

    with pytest.raises(JobFailed, match=f"cancelled: .*prerequisite {first.id} ended {state}"):
        second.result()
    assert third.info().error.message == f"Its prerequisite {second.id} ended cancelled."
    assert lasting_keys(client) == set()


def test_a_dependent_keeps_its_delay_priority_key_and_limit(declare, worker, clock):
    first, task = echo.enqueue(), declare(rate_limit="1/m")
    dependent = task.using(after=first, key="k", delay=30, priority=5).enqueue()
    task.enqueue_many([(), ()])
    assert task.by_key("k").state == "waiting"
    assert task.by_key("k").reschedule(delay=40) == "applied"
    assert dependent.state == "waiting"

    worker.run_all()
    do_chores()
    assert dependent.state == "scheduled"
    clock.advance(40)
    assert (worker.claim(), dependent.state) == ([], "waiting")
    clock.advance(21)
    assert ids(worker.claim(5)) == [dependent.id]


def test_a_wait_for_prerequisites_is_no_lag(worker, clock):
    dependent = echo.using(after=echo.enqueue()).enqueue()
    clock.advance(500)
    worker.run_all()
    do_chores()

    assert (dependent.due_at.timestamp() * 1000, get_queue().stats().lag) == (clock.millis, 0)


def test_a_dependent_that_is_cancelled_or_replaced_stays_so(worker, client):
    first = echo.enqueue()
    cancelled, replaced = (echo.using(after=first, key=key).enqueue() for key in "ab")
    do_chores()
    assert cancelled.cancel() == "applied"
    winner = echo.using(after=first, key="b").enqueue()

    worker.run_all()
    do_chores()

    assert ids(worker.run_all()) == [winner.id]
    assert (cancelled.state, replaced.state, lasting_keys(client)) == ("cancelled",) * 2 + (set(),)


def test_an_id_that_does_not_exist_is_an_error_at_the_call():
    missing = f"default.{new_token()}"

    with pytest.raises(JobNotFound, match=f"echo: after names {missing}, but there is no such"):
        echo.using(after=[echo.enqueue(), missing]).enqueue()
    assert depths() == {"ready": 1}


@pytest.mark.real_redis
def test_10000_prerequisites_each_cost_the_same_few_commands(worker, client):
    parts = echo.enqueue_many([()] * 10_000)
    total = mark_mail.using(after=parts).enqueue("total")
    do_chores(*QUEUES)
    *early, last_but_one, last = drain(worker)
    for number, job in enumerate(early):
        worker.claims.settle(outcomes.succeeded(job, number))
    while worker.claims.needs_exchange:
        worker.claim(0)
    do_chores(*QUEUES)

    client.config_resetstat()
    worker.succeed(last_but_one, 9998)
    do_chores(*QUEUES)
    assert sum(commands_run(client).values()) < 150
    assert client.info("stats")["total_net_output_bytes"] < 20_000
    assert total.state == "waiting"

    worker.succeed(last, 9999)
    do_chores(*QUEUES)
    [claimed] = (own := HandWorker("mail")).claim()
    assert CurrentJob(claimed).results() == list(range(10_000))

    client.config_resetstat()
    own.succeed(claimed)
    assert sum(commands_run(client).values()) < 150
    do_chores(*QUEUES)
    assert lasting_keys(client) == set()


@pytest.mark.real_redis
def test_thousands_of_dependents_are_let_go_in_order_and_in_steps(worker, client):
    dependents = echo.using(after=echo.enqueue()).enqueue_many([()] * 2500)
    do_chores()
    client.config_resetstat()

    worker.succeed(*worker.claim())
    assert sum(commands_run(client).values()) < 100
    do_chores()

    assert ids(drain(worker)) == ids(dependents)


def do_chores_until_killed(monkeypatch, step):
    def die(*args, **kwargs):
        raise SystemExit

    with monkeypatch.context() as patch, suppress(SystemExit):
        patch.setattr(Dependencies, step, die)
        do_chores(*QUEUES)


@pytest.mark.parametrize("step", ["watch", "notify", "mark_notified", "relink"])
@pytest.mark.parametrize("linked", ["before", "after"])
def test_a_worker_that_dies_in_mid_chore_leaves_it_to_another(
    declare, worker, clock, client, monkeypatch, step, linked
):
    first = declare(keep_result=0).enqueue()
    dependent = mark_mail.using(after=first).enqueue("x")
    if linked == "before":
        do_chores(*QUEUES)
    worker.succeed(*worker.claim(), "kept")

    do_chores_until_killed(monkeypatch, step)
    clock.advance(5)
    do_chores(*QUEUES)

    [claimed] = (own := HandWorker("mail")).claim(5)
    assert (claimed.id, CurrentJob(claimed).results()) == (dependent.id, ["kept"])
    own.succeed(claimed)
    assert lasting_keys(client) == set()


def test_the_chores_of_a_process_that_is_gone_come_up_at_once(worker):
    dependent = echo.using(after=echo.enqueue()).enqueue()
    worker.run_all()
    assert Dependencies(get_server(), "default").chores(15).unresolved_jobs
    assert not worker.claims.exchange(0).has_chores

    Leases(get_server(), "default").claimed_by("another process", gone=True)

    do_chores()
    assert dependent.state == "ready"


def test_a_link_that_redis_has_lost_is_made_again(worker, clock, client):
    first = echo.enqueue()
    dependent = mark_mail.using(after=first).enqueue("x")
    do_chores(*QUEUES)
    assert client.delete(f"{BASE}dependents:{first.id[-20:]}") == 1
    worker.run_all()

    clock.advance(60)
    do_chores(*QUEUES)

    assert dependent.state == "ready"


def test_a_dependent_that_turns_unreadable_is_set_aside(worker, client):
    dependent = echo.using(after=echo.enqueue()).enqueue()
    client.hset(BASE + "jobs", dependent.id[-20:], "nonsense")

    do_chores()
    worker.run_all()

    assert depths() == {"dead": 1}
    get_queue().discard()
    assert lasting_keys(client) == set()


@pytest.mark.real_redis
def test_a_full_redis_lets_dependents_go_and_holds_one_copy_of_a_result(own_redis):
    client, worker = own_redis().client, HandWorker()
    dependents = echo.using(after=echo.enqueue()).enqueue_many([()] * 500)
    [first] = worker.claim()
    client.config_set("maxmemory", 1)

    worker.succeed(first, "large" * 100_000)
    do_chores()

    assert client.info("memory")["used_memory"] < 20_000_000
    assert client.info("stats")["total_net_input_bytes"] < 10_000_000
    *others, last = drain(worker)
    assert ids([*others, last]) == ids(dependents)
    for job in others:
        worker.succeed(job)
    assert CurrentJob(last).results() == ["large" * 100_000]
    worker.succeed(last)
    assert lasting_keys(client) == set()


def test_an_evicted_end_leaves_nothing_behind_once_its_dependent_has_run(worker, client, clock):
    first = echo.enqueue()
    dependent = echo.using(after=first).enqueue()
    do_chores()
    worker.succeed(*worker.claim())
    assert client.delete(*client.keys(BASE + "end:*")) == 1

    do_chores()
    clock.advance(61)
    do_chores()

    assert ids(worker.run_all()) == [dependent.id]
    assert client.keys(BASE + "dependents:*") == []
