"""Slots, per task and per group."""

import pytest

from django_delayq import get_queue
from django_delayq.broker import Leases, get_server
from django_delayq.core.job import EventKind, Settlement
from tests.broker.looking import BASE, commands_run, depths, ids, lasting_keys
from tests.support.claiming import HandWorker
from tests.support.waiting import wait_for

EXITS = {
    "success": lambda worker, job: worker.succeed(job),
    "retry": lambda worker, job: worker.retry(job, delay=60),
    "death": lambda worker, job: worker.bury(job),
    "postponed": lambda worker, job: worker.settle(Settlement(job, EventKind.POSTPONED, delay=9)),
    "taken over": lambda worker, job: Leases(get_server(), "default").settle(
        [Settlement(job, EventKind.LOST, delay=9)]
    ),
}


def groups(jobs):
    return [job.extras["group"] for job in jobs]


def test_no_more_jobs_run_at_once_than_the_limit_on_any_number_of_workers(declare, worker):
    jobs, other = declare(concurrency=3).enqueue_many([()] * 5), HandWorker()

    running = worker.claim(2) + other.claim(10)
    assert ids(running) == ids(jobs[:3])
    assert depths() == {"running": 3, "waiting": 2}
    assert other.claims.exchange(10).wait is None

    worker.succeed(running[0])
    assert ids(other.claim(10)) == ids(jobs[3:4])


@pytest.mark.parametrize(("concurrency", "prefetched"), [(1, 0), (16, 0), (20, 4), (41, 20)])
def test_prefetched_jobs_leave_half_of_the_slots_and_at_least_16_to_idle_threads(
    declare, worker, concurrency, prefetched
):
    declare(concurrency=concurrency).enqueue_many([()] * 50)

    exchanged = worker.claims.exchange(50, idle=0)

    assert (len(exchanged.jobs), exchanged.needs_idle) == (prefetched, True)
    assert len(HandWorker().claim(50)) == concurrency - prefetched


@pytest.mark.parametrize("limits", [{}, {"concurrency": 100}, {"group_rate_limit": "100/s"}])
def test_a_job_with_a_group_is_never_prefetched(declare, worker, limits):
    declare(**limits).using(group="a").enqueue_many([()] * 10)

    exchanged = worker.claims.exchange(10, idle=3)

    assert (len(exchanged.jobs), exchanged.needs_idle) == (3, True)


def test_groups_take_turns_within_one_claim(declare, worker, clock):
    task = declare(concurrency=50)
    for group, count in [("a", 5), ("b", 3), ("c", 1)]:
        task.using(group=group).enqueue_many([()] * count)
        clock.advance(1)

    assert "".join(groups(worker.claim(9))) == "abcababaa"


def test_an_unreadable_job_in_the_middle_of_a_line_stops_no_claim(declare, worker, client):
    first, spoilt, *rest = declare(concurrency=3).enqueue_many([()] * 5)
    client.hset(BASE + "jobs", spoilt.id[-20:], "nonsense")

    assert ids(worker.claim(5)) == ids([first, *rest[:2]])
    assert depths() == {"running": 3, "waiting": 1, "dead": 1}


@pytest.mark.parametrize("leave", EXITS.values(), ids=EXITS)
def test_every_end_of_an_attempt_hands_the_slot_on(declare, worker, leave):
    _, second = declare(concurrency=1).using(group=7).enqueue_many([(), ()])
    [first] = worker.claim(2)

    leave(worker, first)

    assert ids(worker.claim(2)) == [second.id]


def test_a_job_that_comes_back_unrun_keeps_its_place_in_its_group(declare, worker):
    first, _ = declare(concurrency=1).enqueue_many([(), ()])
    worker.settle(Settlement(*worker.claim(2), EventKind.LOST))

    assert ids(worker.claim(2)) == [first.id]


def test_a_cancelled_job_keeps_its_slot_for_as_long_as_it_runs(declare, worker):
    first, second = declare(concurrency=1).enqueue_many([(), ()])
    [claimed] = worker.claim()

    assert first.cancel() == "running"
    assert worker.claim() == []
    worker.retry(claimed)
    assert ids(worker.claim()) == [second.id]


def test_a_late_word_from_a_process_that_was_given_up_frees_no_slot(declare, worker):
    declare(concurrency=1).enqueue_many([(), ()])
    [claimed], other = worker.claim(), HandWorker()
    Leases(get_server(), "default").settle([Settlement(claimed, EventKind.LOST)])
    assert ids(other.claim()) == [claimed.id]

    assert worker.succeed(claimed) is None
    assert worker.claim() == []


@pytest.mark.parametrize("spoil", ["running", "waiting"])
def test_a_job_that_turns_unreadable_blocks_nobody(declare, worker, client, spoil):
    jobs = declare(concurrency=1).using(group="a").enqueue_many([()] * 3)
    [claimed] = worker.claim()
    client.hset(BASE + "jobs", jobs[spoil == "waiting"].id[-20:], "nonsense")

    worker.succeed(claimed)

    assert ids(worker.run_all())[-1] == jobs[2].id
    assert get_queue().discard() == 1
    assert lasting_keys(client) == set()


@pytest.mark.parametrize("names", [(1, "1 2"), ("a", "a b"), ("é{x}", 'é"\\'), ("a", "ab")])
def test_groups_are_counted_apart(declare, worker, names):
    task = declare(concurrency=1)
    for group in names * 2:
        task.using(group=group).enqueue()
    task.enqueue_many([(), ()])

    claimed = worker.claim(10)

    assert sorted(job.extras.get("group", "") for job in claimed) == sorted(["", *map(str, names)])


@pytest.mark.real_redis
def test_one_tenants_20000_jobs_do_not_hold_up_anothers_one(declare, worker, clock, client):
    task = declare(concurrency=2)
    task.using(group="big", delay=1).enqueue_many([()] * 20_000)
    small = task.using(group="small", delay=2).enqueue()
    clock.advance(2)
    client.config_resetstat()

    assert small.id in ids(worker.claim(8))
    assert sum(commands_run(client).values()) < 200


def test_groups_take_turns_when_there_are_fewer_threads_than_slots(declare, worker, clock):
    task = declare(concurrency=50)
    for group, count in [("a", 5), ("b", 3), ("c", 1)]:
        task.using(group=group).enqueue_many([()] * count)
        clock.advance(1)

    assert "".join(groups(worker.run_all())) == "abcababaa"


def test_a_groups_jobs_start_by_priority_and_then_by_arrival(declare, worker):
    task = declare(concurrency=1).using(group="a")
    first = task.enqueue()
    [claimed] = worker.claim()
    low, usual, high, second = (task.using(priority=n).enqueue() for n in (-1, 0, 1, 0))
    assert worker.claim(5) == []

    worker.succeed(claimed)

    assert ids([claimed, *worker.run_all()]) == ids([first, high, usual, second, low])


def test_a_blocked_group_uses_up_no_start_of_the_rate(declare, worker):
    task = declare(concurrency=1, rate_limit="3/m")
    for group in "aaaabcd":
        task.using(group=group).enqueue()

    assert groups(worker.claim(10)) == ["a", "b", "c"]


def test_a_task_counts_its_slots_under_all_its_names(declare, worker, client):
    declare(name="old", concurrency=1).enqueue_many([(), ()])
    claimed = worker.claim(5)
    declare(name="new", aliases=["old"], concurrency=1).enqueue()

    for _ in range(3):
        assert worker.claim(5) == []
        worker.succeed(*claimed)
        claimed = worker.claim(5)
    assert lasting_keys(client) == set()


def test_a_job_that_must_run_alone_keeps_its_groups_slot_free(declare, worker, clock):
    suspect, later = declare(concurrency=1).using(group="a").enqueue_many([(), ()])
    for _ in range(2):
        worker.settle(Settlement(*worker.claim(), EventKind.LOST))
    alone = HandWorker(isolated=True)

    assert worker.claim() == []
    assert ids(alone.run_all()) == [suspect.id]
    clock.advance(1)
    assert ids(worker.claim()) == [later.id]


def test_idle_groups_leave_nothing_behind(declare, worker, client):
    task = declare(concurrency=1, keep_result=0)
    jobs = [task.using(group=n % 20, priority=n % 3).enqueue() for n in range(100)]
    running = worker.claim(64)
    for job in jobs[::3]:
        job.cancel()

    for job in running:
        worker.succeed(job)
    worker.run_all()

    assert (depths(), lasting_keys(client)) == ({}, set())
    assert not [key for key in client.scan_iter() if b"limited" in key]


def test_other_workers_hear_of_a_slot_only_if_its_last_holder_does_not_take_it(
    declare, worker, client
):
    declare(concurrency=1).enqueue_many([()] * 3)
    [first] = worker.claim(5)
    with client.pubsub(ignore_subscribe_messages=True) as hints:
        hints.subscribe(BASE + "work")
        hints.get_message(timeout=5)

        worker.claims.settle(Settlement(first, EventKind.SUCCEEDED))
        [second] = worker.claim(5)
        client.publish(BASE + "work", "between")
        worker.succeed(second)

        heard = [wait_for(hints.get_message)["data"] for _ in range(2)]
    assert heard == [b"between", b""]
