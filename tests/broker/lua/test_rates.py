"""Rate limits of tasks and of queues."""

import random

import pytest

from django_delayq import get_queue
from django_delayq.broker import Leases, get_server
from django_delayq.core import fields
from django_delayq.core.job import EventKind, Settlement
from django_delayq.engine.limits import QueueLimits
from tests.broker.looking import BASE, commands_run, depths, ids, lasting_keys, listed
from tests.project.tasks import echo
from tests.support.claiming import HandWorker

# A minute, and the margin that covers the time from a claim to its start.
WINDOW = 61


@pytest.fixture(params=["task", "queue"])
def limit(request, configure, declare):
    """Returns a task whose jobs start at the given rate at most."""

    def limit(rate):
        if request.param == "task":
            return declare(rate_limit=rate)
        configure(QUEUES={"default": {"rate_limit": rate}})
        return declare()

    return limit


def test_no_window_of_the_period_holds_more_starts_than_the_limit(limit, clock):
    task, randomness = limit("5/10s"), random.Random(4)
    workers, starts = [HandWorker() for _ in range(3)], []
    for _ in range(600):
        task.enqueue_many([()] * randomness.choice([0] * 12 + [1, 6]))
        starts += [clock.millis] * len(randomness.choice(workers).claim(randomness.randint(1, 4)))
        clock.advance(randomness.uniform(0, 0.7))

    assert len(starts) > 80
    assert min(later - start for start, later in zip(starts, starts[5:], strict=False)) >= 10_000


def test_a_backlog_gets_all_but_2_percent_of_the_rate_and_workers_know_when(limit, clock):
    limit("10/s").enqueue_many([()] * 200)
    worker, began = HandWorker(), clock.millis

    for _ in range(10):
        exchanged = worker.claims.exchange(50)
        assert len(exchanged.jobs) == 10
        assert exchanged.frees_soon
        # A lane that waits is also looked at every 10 s.
        while (left := 1020 - (clock.millis - began) % 1020) and exchanged.wait < left / 1000:
            clock.advance(exchanged.wait)
            exchanged = worker.claims.exchange(50)
            assert exchanged.jobs == []
        clock.advance(exchanged.wait)

    assert clock.millis - began == 10_200


def test_jobs_wait_by_priority_and_then_by_arrival_and_spend_no_attempt(limit, clock):
    task = limit("1/m")
    worker = HandWorker()
    first, second = task.enqueue_many([(), ()])
    timer = task.using(delay=100, priority="high").enqueue()
    low = task.using(priority="low").enqueue()
    started = worker.run_all()
    clock.advance(1)
    high, third = task.using(priority=5).enqueue(), task.enqueue()

    for _ in range(5):
        assert worker.run_all() == []
        clock.advance(WINDOW)
        started += worker.run_all()

    assert ids(started) == ids([first, high, timer, second, third, low])
    assert {job.attempts for job in started} == {1}


@pytest.mark.parametrize("rate", ["100/m", "5000/s"])
def test_no_job_is_prefetched_under_a_rate_that_idle_threads_could_use_up(limit, rate):
    limit(rate).enqueue_many([()] * 10)

    exchanged = HandWorker().claims.exchange(10, idle=3)

    assert (len(exchanged.jobs), exchanged.needs_idle, exchanged.wait) == (3, True, 0)


def test_prefetched_jobs_leave_5000_starts_to_idle_threads(limit):
    limit("5010/m").enqueue_many([()] * 30)
    worker = HandWorker()

    exchanged = worker.claims.exchange(6, idle=3)
    assert (len(exchanged.jobs), exchanged.needs_idle) == (6, False)
    exchanged = worker.claims.exchange(30, idle=0)
    assert (len(exchanged.jobs), exchanged.needs_idle, exchanged.wait) == (4, True, 0)
    assert len(worker.claims.exchange(30, idle=2).jobs) == 2


@pytest.mark.usefixtures("small_reserve")
@pytest.mark.parametrize("is_lost", [False, True])
def test_a_prefetched_start_counts_from_the_latest_that_it_may_begin(limit, clock, client, is_lost):
    limit("4/m").enqueue_many([()] * 8)
    worker = HandWorker()
    claimed = worker.claims.exchange(4, idle=1).jobs
    assert [job.get(fields.COUNTS_FOR_RATE) for job in claimed] == [1, fields.PREFETCHED]
    assert len(worker.claim(4)) == 2
    if is_lost:
        client.delete(*client.keys(BASE + "starts:*"))
        clock.advance(10)
        assert worker.claim(4) == worker.claim(4) == []

    clock.advance(WINDOW - 10 * is_lost)
    assert len(worker.claim(4)) == 3
    clock.advance((fields.PREFETCH_MILLIS - 1) / 1000)
    assert worker.claim(4) == []
    clock.advance(0.001)
    assert len(worker.claim(4)) == 1


@pytest.mark.usefixtures("small_reserve")
def test_prefetched_jobs_that_are_handed_back_give_back_their_starts_and_keep_their_places(limit):
    jobs = limit("10/h").enqueue_many([()] * 12)
    worker = HandWorker()
    done, *prefetched = worker.claims.exchange(10, idle=1).jobs

    worker.claims.settle(Settlement(done, EventKind.SUCCEEDED, started=0, duration=0))
    for job in prefetched:
        worker.claims.settle(Settlement(job, EventKind.RETURNED))

    assert ids(worker.claim(12)) == ids(jobs[1:10])


@pytest.mark.real_redis
def test_a_claim_and_its_settlement_take_one_command_for_each_further_job(declare, worker, client):
    task = declare(rate_limit="10000/s", concurrency=1000, keep_result=0, audit="off")
    task.enqueue_many([()] * 200)

    def cost(count):
        before = commands_run(client)
        for job in worker.claims.exchange(count, idle=0).jobs:
            worker.claims.settle(Settlement(job, EventKind.SUCCEEDED, started=0, duration=0))
        assert len(worker.claims.exchange(0).settled) == count
        return sum(commands_run(client).values()) - sum(before.values())

    cost(1)
    assert cost(100) - cost(10) < 100


def test_a_start_that_came_late_is_counted_from_then(limit, clock):
    limit("1/m").enqueue_many([()] * 2)
    worker = HandWorker()
    [job] = worker.claim()
    clock.advance(30)
    worker.settle(Settlement(job, EventKind.SUCCEEDED, started=clock.millis, duration=10))

    clock.advance(WINDOW - 11)
    assert worker.claim() == []
    clock.advance(1)
    assert len(worker.claim()) == 1


def test_a_retry_is_a_start_like_any_other(limit, clock):
    job = limit("1/m").enqueue()
    worker = HandWorker()
    worker.retry(*worker.claim())

    assert worker.claim() == []
    clock.advance(WINDOW)
    assert ids(worker.claim()) == [job.id]


def test_a_job_that_must_run_alone_is_left_a_start_by_the_backlog(limit, clock):
    task = limit("2/m")
    worker, alone, suspect = HandWorker(), HandWorker(isolated=True), task.enqueue()
    leases = Leases(get_server(), "default", QueueLimits("default"))
    for _ in range(2):
        worker.settle(Settlement(*worker.claim(), EventKind.LOST))
    task.enqueue_many([()] * 5)
    assert alone.claim() == []

    clock.advance(WINDOW - 1)
    assert not leases.renew([]).has_poison_jobs
    clock.advance(1)
    assert len(worker.claim(5)) == 1
    assert leases.renew([]).has_poison_jobs
    assert ids(alone.claim()) == [suspect.id]


def test_no_start_is_left_for_a_suspect_while_the_process_for_it_is_busy(limit, clock):
    task = limit("1/s")
    worker, alone, leases = HandWorker(), HandWorker(isolated=True), Leases(get_server(), "default")
    for _ in range(2):
        task.enqueue()
        for _ in range(2):
            worker.settle(Settlement(*worker.claim(), EventKind.LOST))
            clock.advance(2)
    assert len(alone.claim()) == 1
    task.enqueue_many([()] * 5)

    for _ in range(5):
        clock.advance(2)
        leases.renew([], has_isolated_process=True)
        assert len(worker.run_all()) == 1


def test_a_job_that_is_handed_back_unrun_gives_its_start_back(limit):
    job = limit("1/h").enqueue()
    worker = HandWorker()

    worker.settle(Settlement(*worker.claim(), EventKind.RETURNED))

    assert ids(worker.claim()) == [job.id]


@pytest.mark.real_redis
def test_a_claim_looks_only_at_the_limited_lanes_that_it_needs(declare, worker, client):
    for task in [declare(name=f"task-{n}", rate_limit="100/s") for n in range(4)]:
        for priority in range(-100, 101):
            task.using(priority=priority).enqueue()
    client.config_resetstat()

    claimed = worker.claim(8)

    assert [job.priority for job in claimed] == [100] * 4 + [99] * 4
    assert sum(commands_run(client).values()) < 500


@pytest.mark.real_redis
def test_a_tasks_backlog_costs_other_jobs_nothing(declare, worker, client):
    task = declare(rate_limit="5/m")
    task.enqueue_many([()] * 5000)
    free = echo.enqueue()
    client.config_resetstat()

    claimed = worker.claim(10)

    assert free.id in ids(claimed)
    assert len(claimed) == 6
    assert sum(commands_run(client).values()) < 250


def test_jobs_are_waiting_from_when_a_worker_finds_the_limit_reached(declare, worker, clock):
    task = declare(rate_limit="1/m")
    first, *rest = task.enqueue_many([()] * 3)
    timer = task.using(delay=30).enqueue()
    assert (first.state, depths()) == ("ready", {"ready": 3, "scheduled": 1})
    assert (listed("ready"), listed("scheduled")) == ([first, *rest], [timer])

    worker.run_all()
    assert (rest[0].state, timer.state) == ("waiting", "scheduled")
    clock.advance(30)

    assert (worker.claim(), depths(), get_queue().stats().lag) == ([], {"waiting": 3}, 0)
    assert (listed("waiting"), listed("ready")) == ([*rest, timer], [])


def test_lag_counts_from_when_a_limit_no_longer_holds_a_job_back(declare, worker, clock):
    task = declare(concurrency=1)
    task.using(group="a").enqueue_many([(), ()])
    worker.claim(5)
    clock.advance(100)
    assert get_queue().stats().lag == 0

    task.using(group="b").enqueue()
    clock.advance(7)

    assert get_queue().stats().lag == 7


def test_a_waiting_job_can_be_cancelled_moved_and_replaced(declare, worker, clock, client):
    task = declare(rate_limit="1/m")
    _, cancelled, moved = task.enqueue_many([()] * 3)
    replaced = task.using(key="k").enqueue()
    worker.run_all()

    assert task.by_key("k").state == "waiting"
    assert (cancelled.cancel(), moved.reschedule(delay=500)) == ("applied", "applied")
    winner = task.using(key="k").enqueue()
    assert replaced.state == "cancelled"
    clock.advance(WINDOW)
    assert ids(worker.run_all()) == [winner.id]
    clock.advance(500 - WINDOW)
    assert ids(worker.run_all()) == [moved.id]
    assert lasting_keys(client) == set()


def test_limited_and_free_jobs_start_in_one_order(declare, worker, clock):
    task, other, jobs = declare(rate_limit="100/m"), declare("other", concurrency=9), []
    for kind in (task, echo, echo, task, task, echo.using(delay=0.001), task, other, other, task):
        jobs.append(kind.enqueue())
        clock.advance(0.002)
    urgent = [task.using(priority=2).enqueue(), echo.using(priority=1).enqueue()]
    last = [echo.using(priority=-1).enqueue(), task.using(priority=-2).enqueue()]

    assert listed("ready") == urgent + jobs + last
    assert ids(worker.claim(20)) == ids(urgent + jobs + last)


def test_nothing_overtakes_a_limited_job_that_needs_an_idle_thread(declare, worker, clock):
    before = echo.enqueue_many([()] * 3)
    clock.advance(1)
    declare(rate_limit="100/m").enqueue()
    clock.advance(1)
    echo.enqueue()

    exchanged = worker.claims.exchange(10, idle=2)

    assert (ids(exchanged.jobs), exchanged.needs_idle) == (ids(before), True)


def test_a_deploy_changes_the_limit_of_jobs_that_already_wait(declare, worker, clock):
    deploy = declare
    jobs = deploy().enqueue_many([()] * 6)
    deploy(rate_limit="1/d")
    assert worker.claims.exchange(1).wait == 0
    started = worker.run_all()
    assert (len(started), depths()) == (1, {"waiting": 5})

    deploy(name="renamed", aliases=["limited"], rate_limit="2/d")
    clock.advance(10)
    started += worker.run_all()
    assert len(started) == 2

    deploy(name="renamed", aliases=["limited"])
    clock.advance(10)
    assert ids(started + worker.run_all()) == ids(jobs)


def test_a_tasks_and_its_queues_limits_both_hold(declare, configure, clock):
    configure(QUEUES={"default": {"rate_limit": "3/m"}})
    task, worker = declare(rate_limit="2/m"), HandWorker()
    limited = task.enqueue_many([()] * 4)
    clock.advance(1)
    free = echo.enqueue_many([()] * 4)

    assert ids(worker.run_all()) == ids(limited[:2] + free[:1])
    clock.advance(WINDOW)
    assert ids(worker.run_all()) == ids(limited[2:] + free[1:2])


def test_redis_remembers_little_more_than_one_window_of_starts(declare, worker, clock, client):
    task = declare(rate_limit="1000/m")
    for _ in range(30):
        task.enqueue_many([()] * 2)
        worker.run_all()
        clock.advance(31)

    assert client.zcard(BASE + "starts:limited") == 4
    # With a time to live, Redis could evict it.
    assert client.ttl(BASE + "starts:limited") == -1

    for seconds, exists in ((0, True), (60, False)):
        clock.advance(seconds)
        echo.enqueue()
        worker.run_all()
        Leases(get_server(), "default").renew([worker.owner])
        assert client.exists(BASE + "starts:limited") == exists


def test_a_late_start_counts_from_its_beginning_although_its_process_is_killed(
    declare, worker, clock
):
    _, second = declare(rate_limit="1/m").enqueue_many([()] * 2)
    [claimed] = worker.claim()
    clock.advance(10)
    killed = Settlement(claimed, EventKind.LOST, delay=3600, started=clock.millis, duration=0)

    Leases(get_server(), "default", QueueLimits("default")).settle([killed])

    clock.advance(60)
    assert worker.claim() == []
    clock.advance(1)
    assert ids(worker.claim()) == [second.id]
