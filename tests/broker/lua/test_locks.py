"""Jobs with one lock run one at a time, in order of due time, and delay no other job."""

import pytest

from django_delayq import get_job, get_queue
from django_delayq.broker import Leases, find_damage, get_server
from django_delayq.core.job import EventKind, Settlement
from tests.broker.looking import BASE, commands_run, depths, drain, ids, lasting_keys, listed
from tests.broker.lua.test_limit_recovery import LEASE, flush
from tests.support.claiming import HandWorker, enqueue_locked

LOCK = 10**14 - 1
# A waiter that nothing wakes is tried again after this many seconds.
RETRY = 10


@pytest.fixture(params=[{}, {"concurrency": 50}, {"rate_limit": "1000/s"}], ids=str)
def task(request, declare):
    return declare(**request.param)


@pytest.fixture
def tick(task, clock):
    """Enqueues a locked job that is due after all those before it."""

    def tick(lock=LOCK, **options):
        clock.advance(0.001)
        return enqueue_locked(task.using(**options), lock)

    return tick


@pytest.fixture
def holder(tick, worker):
    tick()
    [running] = worker.claim()
    return running


def assert_nothing_is_left(client):
    assert lasting_keys(client) == set()
    assert not client.exists(BASE + "locked", BASE + "lock-waiters")


def test_a_hundred_caught_up_ticks_run_one_at_a_time_in_order(tick, worker, client):
    jobs = [tick() for _ in range(100)]

    running = drain(worker)
    for job in jobs:
        assert ids(running) == [job.id]
        worker.claims.settle(Settlement(*running, EventKind.SUCCEEDED))
        running = worker.claim(5)

    assert_nothing_is_left(client)


def test_a_waiter_delays_no_other_job(task, tick, holder, worker):
    tick()
    others = [tick(lock=LOCK // 10), tick(lock=0), task.enqueue()]

    assert ids(worker.claim(3)) == ids(others)


def test_a_lock_holds_across_groups_and_priorities(declare, worker):
    task = declare(concurrency=1)
    first = enqueue_locked(task.using(group="a", priority=1), LOCK)
    second = enqueue_locked(task.using(group="b"), LOCK)
    [running] = drain(worker)
    assert running.id == first.id

    worker.succeed(running)

    assert ids(worker.claim(2)) == [second.id]


def test_a_waiter_keeps_its_place_in_an_ordered_group(declare, worker, clock):
    task = declare(ordered=True)
    enqueue_locked(task.using(group="a"), LOCK)
    [running] = drain(worker)
    waiter = enqueue_locked(task.using(group="b"), LOCK)
    behind, other = (task.using(group=group).enqueue() for group in "bc")
    assert ids(drain(worker)) == [other.id]

    worker.succeed(running)

    assert ids(worker.run_all()) == [waiter.id, behind.id]


def test_a_waiter_uses_up_no_rate(declare, worker, clock):
    task = declare(rate_limit="2/h")
    enqueue_locked(task, LOCK)
    enqueue_locked(task, LOCK)
    assert len(drain(worker)) == 1
    clock.advance(RETRY)
    assert drain(worker) == []

    other = task.enqueue()

    assert ids(worker.claim(2)) == [other.id]


def test_a_waiter_is_shown_counted_and_listed_as_waiting(task, tick, holder, worker):
    waiter, later = tick(), tick(delay=60)
    due_at = waiter.info().due_at

    exchanged = worker.claims.exchange(5)

    assert (exchanged.jobs, exchanged.frees_soon) == ([], False)
    assert exchanged.wait == pytest.approx(RETRY)
    assert (waiter.state, waiter.info().due_at, waiter.info().attempts) == ("waiting", due_at, 0)
    assert depths() == {"running": 1, "waiting": 1, "scheduled": 1}
    assert (ids(listed("waiting")), ids(listed("scheduled"))) == ([waiter.id], [later.id])
    assert (listed("ready"), get_queue().stats().lag) == ([], 0)
    assert find_damage(get_server(), "default") == []


def test_a_job_that_waits_for_its_retry_holds_nothing(tick, holder, worker, clock):
    waiter = tick()
    assert worker.claim() == []

    worker.retry(holder, delay=1)

    [running] = worker.claim(2)
    assert running.id == waiter.id
    clock.advance(1)
    assert worker.claim() == []
    worker.succeed(running)
    assert ids(worker.claim()) == [holder.id]


def test_a_job_that_is_handed_back_keeps_its_place(tick, holder, worker):
    waiter = tick()
    assert worker.claim() == []

    worker.settle(Settlement(holder, EventKind.RETURNED))

    assert ids(worker.run_all()) == [holder.id, waiter.id]


def test_a_poison_job_neither_keeps_nor_breaks_the_lock(tick, holder, worker, client):
    waiter, leases, isolated = tick(), Leases(get_server(), "default"), HandWorker(isolated=True)
    assert worker.claim() == []
    leases.settle([Settlement(holder, EventKind.LOST)])
    [again] = worker.claim(2)
    leases.settle([Settlement(again, EventKind.LOST)])

    [running] = worker.claim(2)
    assert (running.id, isolated.claim()) == (waiter.id, [])
    worker.succeed(running)

    assert leases.renew([]).has_poison_jobs
    assert ids(isolated.run_all()) == [holder.id]
    assert_nothing_is_left(client)


@pytest.mark.parametrize("is_woken", [False, True])
@pytest.mark.parametrize("change", ["cancel", "reschedule", "expire"])
def test_a_waiter_that_leaves_lets_the_next_one_go(
    tick, holder, worker, client, clock, change, is_woken
):
    first, second = tick(expires=1), tick()
    assert worker.claim(2) == []
    if is_woken:
        worker.succeed(holder)

    if change == "cancel":
        first.cancel()
    elif change == "reschedule":
        first.reschedule(delay=5)
    else:
        clock.advance(2)
    if not is_woken:
        assert worker.claim() == []
        worker.succeed(holder)

    assert ids(worker.run_all()) == [second.id]
    first.cancel()
    assert_nothing_is_left(client)


@pytest.mark.django_db(transaction=True)
@pytest.mark.real_redis
def test_a_forgotten_holder_keeps_its_lock_only_until_it_ends(tick, holder, worker, client):
    waiter = tick()
    get_job(holder.id).forget()
    assert worker.claim() == []

    worker.succeed(holder)

    assert ids(worker.run_all()) == [waiter.id]
    [finished] = client.keys(f"*{holder.token}")
    assert str(LOCK).encode() not in client.get(finished)


def test_releasing_a_lock_wakes_the_workers(tick, holder, worker, client):
    tick()
    assert worker.claim() == []

    with client.pubsub() as hints:
        hints.subscribe(BASE + "work")
        assert hints.get_message(timeout=10)["type"] == "subscribe"
        worker.succeed(holder)
        assert hints.get_message(timeout=10)["type"] == "message"


def test_waiters_keep_their_order_behind_a_long_run(tick, holder, worker, clock):
    waiters = []
    for _ in range(5):
        waiters.append(tick())
        assert drain(worker) == []
        clock.advance(RETRY * 0.7)

    worker.succeed(holder)

    assert ids(worker.run_all()) == ids(waiters)


@pytest.mark.parametrize("key", ["slots", "lock-waiters", "locked"])
def test_an_eviction_neither_breaks_a_lock_nor_strands_a_waiter(
    tick, holder, worker, client, clock, key
):
    waiter = tick()
    assert worker.claim() == []

    assert client.delete(BASE + key)

    later = tick()
    assert worker.claim(2) == []
    worker.succeed(holder)
    ran = worker.run_all()
    clock.advance(RETRY)
    assert sorted(ids(ran + worker.run_all())) == ids([waiter, later])
    assert (depths(), lasting_keys(client)) == ({}, set())


def test_after_a_flush_locked_jobs_wait_a_lease_and_a_burst_stays_for_them(
    tick, holder, worker, client, clock, declare
):
    flush(client)
    # Their tokens are in the opposite order, as the hashes of ticks can be.
    jobs = [tick() for _ in range(5)][::-1]
    for job in jobs:
        clock.advance(0.001)
        job.reschedule(delay=0)
    other = declare("other").enqueue()

    exchanged = worker.claims.exchange(10)

    assert (ids(exchanged.jobs), exchanged.frees_soon) == ([other.id], True)
    clock.advance(2)
    assert worker.claim(10) == []
    clock.advance(LEASE - 2.001)
    assert worker.claim(10) == []
    clock.advance(0.001)
    assert ids(worker.run_all()) == ids(jobs)


def test_a_holder_whose_text_is_damaged_frees_its_lock(tick, holder, worker, client, clock):
    waiter = tick()
    assert worker.claim() == []
    client.hset(BASE + "jobs", holder.token, "junk")

    worker.succeed(holder)

    clock.advance(RETRY)
    assert ids(worker.claim()) == [waiter.id]
    assert get_job(holder.id).state == "dead"


@pytest.mark.real_redis
def test_a_lock_that_nobody_contends_costs_one_command(declare, worker, client):
    def cost(enqueue, count):
        for number in range(count):
            enqueue(number)
        before = commands_run(client)
        for job in worker.claim(count):
            worker.claims.settle(Settlement(job, EventKind.SUCCEEDED))
        assert len(worker.claims.exchange(0).settled) == count
        return sum(commands_run(client).values()) - sum(before.values())

    def cost_of_fifty_more(enqueue):
        cost(enqueue, 1)
        return cost(enqueue, 70) - cost(enqueue, 20)

    task = declare()
    unlocked = cost_of_fifty_more(lambda _: task.enqueue())

    assert cost_of_fifty_more(lambda lock: enqueue_locked(task, lock)) - unlocked == 50
