"""A rate for each group, and holds on groups."""

from collections import defaultdict
from datetime import timedelta

import pytest

from django_delayq import Fatal, RetryAfter, get_queue
from django_delayq.broker import EventStream, Leases, check_for_loss, find_damage, get_server
from django_delayq.core.job import EventKind, Settlement
from django_delayq.db.audit import checkpoints
from django_delayq.engine.limits import QueueLimits
from django_delayq.engine.recovery import rate_windows
from django_delayq.engine.recovery.restore import restore_queue
from django_delayq.worker.execution import outcomes
from tests.broker.looking import BASE, commands_run, depths, drain, ids, lasting_keys
from tests.broker.lua.test_limit_recovery import LEASE, evict_the_windows, flush
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, store_events

# A minute, and the margin that covers the time from a claim to its start.
WINDOW = 61


def fail_with(worker, task, job, error):
    return worker.settle(outcomes.raised(job, error, task._options, {}))


def hold(worker, task, job, seconds):
    return fail_with(worker, task, job, RetryAfter(seconds, group=True))


def evict_the_list(client):
    assert client.delete(BASE + "group-limits")


def test_each_group_has_its_own_rate_and_jobs_without_one_share_one(declare, worker, clock):
    task = declare(group_rate_limit="2/m")
    groups = [task.using(group="a b"), task.using(group="%1,é"), task]
    jobs = [each.enqueue_many([()] * 3) for each in groups]

    assert set(ids(worker.run_all())) == {job.id for own in jobs for job in own[:2]}
    assert (depths(), get_queue().stats().lag) == ({"waiting": 3}, 0)
    clock.advance(WINDOW - 0.001)
    assert worker.claim() == []
    clock.advance(0.001)
    started = worker.run_all()
    assert set(ids(started)) == {own[2].id for own in jobs}
    assert {job.attempts for job in started} == {1}


def test_a_groups_priorities_share_its_rate_and_the_highest_goes_first(declare, worker, clock):
    task = declare(group_rate_limit="1/m").using(group="a")
    low, medium, high = (task.using(priority=priority).enqueue() for priority in (-5, 0, 5))

    for job in (high, medium, low):
        assert ids(worker.claim(3)) == [job.id]
        clock.advance(WINDOW)


def test_a_group_that_waits_uses_none_of_the_tasks_rate(declare, worker, clock):
    task = declare(rate_limit="5/m", group_rate_limit="2/m")
    task.using(group="held").enqueue_many([()] * 50)
    hold(worker, task, *worker.claim(), 600)
    task.using(group="busy").enqueue_many([()] * 50)
    assert len(worker.run_all()) == 2

    jobs = [task.using(group=group).enqueue() for group in "abc"]

    assert ids(worker.run_all()) == ids(jobs[:2])


def test_a_start_that_is_given_back_is_free_for_the_groups_other_lanes(declare, worker, clock):
    task = declare(group_rate_limit="1/m").using(group="a")
    first, second = task.using(priority=1).enqueue(), task.enqueue()
    [claimed] = worker.claim(2)
    first.cancel()

    worker.settle(Settlement(claimed, EventKind.RETURNED))

    assert ids(worker.claim()) == [second.id]


def test_a_deploy_changes_a_groups_rate_and_a_new_name_keeps_its_count(declare, worker, clock):
    declare().enqueue_many([()] * 4)
    declare(group_rate_limit="1/d")
    assert len(drain(worker)) == 1

    declare("renamed", aliases=["limited"], group_rate_limit="2/d").enqueue()
    clock.advance(10)
    assert len(worker.run_all()) == 1
    declare("renamed", aliases=["limited"])
    clock.advance(10)
    assert len(worker.run_all()) == 3


def test_a_burst_waits_only_for_a_group_that_is_free_soon(declare, worker, clock):
    clock.advance(10 - clock.millis % 10_000 / 1000)
    task = declare(group_rate_limit="1/5s")
    task.using(group="a").enqueue_many([()] * 2)

    assert not worker.claims.exchange(5).frees_soon
    clock.advance(4)
    assert worker.claims.exchange(5).frees_soon


def test_an_idle_group_leaves_nothing_although_no_job_follows(declare, worker, clock, client):
    task = declare(group_rate_limit="1/m")
    for group in range(250):
        task.using(group=group).enqueue()
    first, *rest = drain(worker)
    for job in rest:
        worker.succeed(job)
    task.using(group=0).enqueue().cancel()
    fail_with(worker, task, first, ExceptionGroup("", [RetryAfter(90, group=True), Fatal()]))
    get_queue().discard()
    get_queue().pause()

    while (wait := worker.claims.exchange(1).wait) is not None:
        clock.advance(wait)

    assert (lasting_keys(client), client.keys(BASE + "starts:*")) == (set(), [])
    assert not client.hexists(BASE + "meta", "grouped")


def lifetimes(client):
    """The groups' keys' seconds to live, to the nearest 10. It is 0 for a key that has none."""
    keys = [*client.keys(BASE + "starts:*"), BASE + "group-limits"]
    return {round(client.ttl(key), -1) for key in keys}


def test_the_groups_keys_expire_only_after_the_last_worker_has_left(declare, worker, client):
    task, leases = declare(group_rate_limit="2/1000s"), Leases(get_server(), "default")
    for group in range(501):
        task.using(group=group).enqueue()
    assert len(drain(worker)) == 501
    client.zadd(BASE + "workers", {"another": client.time()[0] * 1000})
    leases.expire_group_limits()
    assert lifetimes(client) == {0}
    client.delete(BASE + "workers")

    leases.expire_group_limits()

    assert 990 <= min(lifetimes(client)) <= max(lifetimes(client)) <= 1010
    task.using(group="new").enqueue()
    assert worker.claim()
    assert client.ttl(BASE + "group-limits") == -1


@pytest.mark.parametrize(("seconds", "is_loss"), [(WINDOW - 1, True), (WINDOW + 1, False)])
def test_the_groups_keys_count_as_lost_only_if_they_go_early(
    declare, worker, client, clock, seconds, is_loss
):
    declare(group_rate_limit="1/m").using(group="a").enqueue()
    worker.run_all()
    Leases(get_server(), "default").expire_group_limits()
    clock.advance(seconds + 0.001)
    evict_the_list(client)

    HandWorker().claim()

    assert client.hexists(BASE + "meta", "lost_at") == is_loss


def test_a_cancelled_backlog_does_not_reset_a_groups_rate(declare, worker, clock):
    task = declare(group_rate_limit="1/m").using(group="a")
    _, second = task.enqueue_many([()] * 2)
    worker.run_all()
    second.cancel()
    task.enqueue()

    assert worker.claim() == []


def commands_for_each_start(task, groups, client, clock):
    """Serves two windows of a backlog, and checks that each group gets just its rate."""
    for group in groups:
        task.using(group=group).enqueue_many([()] * 2)
    worker, starts = HandWorker(), defaultdict(list)
    client.config_resetstat()
    while True:
        exchanged = worker.claims.exchange(100)
        for job in exchanged.jobs:
            starts[job.extras["group"]].append(clock.millis)
            worker.claims.settle(outcomes.succeeded(job, None))
        if not exchanged.jobs and exchanged.wait is None:
            break
        clock.advance(0 if exchanged.jobs else exchanged.wait)
    assert [second - first for first, second in starts.values()] == [20_400] * len(groups)
    return sum(commands_run(client).values()) / len(groups)


@pytest.mark.real_redis
def test_a_start_costs_no_more_among_many_groups(declare, client, clock):
    task = declare(group_rate_limit="1/20s")

    few, many = (commands_for_each_start(task, range(n), client, clock) for n in (100, 3000))

    assert many <= few


@pytest.mark.parametrize(
    "options", [{}, {"concurrency": 5}, {"rate_limit": "99/s"}, {"group_rate_limit": "99/s"}]
)
@pytest.mark.parametrize("group", ["a", None])
def test_a_hold_stops_one_group_of_one_task(declare, worker, clock, client, options, group):
    task, other = declare(**options), declare("other", **options)
    own = task.using(group=group) if group else task
    held = [own.enqueue(), own.using(priority=-1).enqueue()]
    hold(worker, task, *worker.claim(), timedelta(minutes=1))
    held += [own.using(priority=1).enqueue(), own.using(delay=1, key="k").enqueue()]
    free = [task.using(group="b").enqueue(), other.using(group="a").enqueue(), echo.enqueue()]

    assert set(ids(drain(worker))) == set(ids(free))
    clock.advance(59.999)
    assert (drain(worker), depths()) == ([], {"scheduled": 1, "waiting": 3, "running": 3})
    assert find_damage(get_server(), "default") == []
    clock.advance(0.001)
    started = drain(worker)
    assert set(ids(started)) == set(ids(held))
    assert sorted(job.attempts for job in started) == [1, 1, 1, 2]


def test_a_shorter_hold_never_shortens_a_longer_one(declare, worker, clock):
    task = declare()
    task.using(group="a").enqueue_many([()] * 3)

    for job, seconds in zip(worker.claim(3), (10, 60, 5), strict=True):
        hold(worker, task, job, seconds)

    clock.advance(59.999)
    assert worker.claim() == []
    clock.advance(0.001)
    assert len(worker.claim(3)) == 3


@pytest.mark.parametrize("fate", ["scheduled", "dead", "cancelled", None])
def test_a_hold_applies_whatever_becomes_of_its_job(declare, worker, clock, fate):
    task = declare(retry=0 if fate == "dead" else 1)
    first, _ = task.using(group="a").enqueue_many([()] * 2)
    [claimed] = worker.claim()
    if fate == "cancelled":
        first.cancel()
    elif fate is None:
        Leases(get_server(), "default").settle([outcomes.lost(claimed, "silent")])

    assert fail_with(worker, task, claimed, RetryAfter(60, spend=True, group=True)) == fate

    assert worker.claim() == []
    clock.advance(60)
    assert worker.claim()


@pytest.mark.parametrize("group", [{"group": "a"}, {}])
@pytest.mark.parametrize("delay", [0, 30])
def test_rescheduling_the_job_that_asked_for_a_hold_ends_it_then(
    declare, worker, clock, group, delay
):
    task = declare().using(**group)
    holder = task.enqueue()
    hold(worker, task, *worker.claim(), 86_400_000)
    others = [task.using(priority=priority).enqueue() for priority in (-1, 0, 1)]
    others[0].reschedule(delay=0)
    assert drain(worker) == []

    holder.reschedule(delay=delay)

    assert worker.claims.exchange(0).wait == delay
    clock.advance(delay)
    assert set(ids(drain(worker))) == set(ids([holder, *others]))


def test_a_lifted_hold_ends_however_many_lanes_wait(declare, worker):
    task = declare().using(group="a")
    holder = task.enqueue()
    hold(worker, task, *worker.claim(), 86_400)
    held = task.using(priority=1).enqueue()
    for other in map(declare, "xyz"):
        for priority in range(-100, 100):
            other.using(group="a", priority=priority, delay=60).enqueue()
    assert drain(worker) == []

    holder.reschedule(delay=0)

    assert ids(drain(worker)) == [held.id, holder.id]


def test_rescheduling_one_job_leaves_the_longer_hold_of_another(declare, worker):
    task = declare()
    first, _ = task.using(group="a").enqueue_many([()] * 2)
    for job, seconds in zip(worker.claim(2), (10, 60), strict=True):
        hold(worker, task, job, seconds)

    first.reschedule(delay=0)

    assert drain(worker) == []


def test_a_hold_covers_the_tasks_earlier_names(declare, worker, clock):
    declare().using(group="a").enqueue()
    task = declare("renamed", aliases=["limited"])
    task.using(group="a", priority=1).enqueue()

    hold(worker, task, *worker.claim(), 60)

    assert worker.claim() == []


def test_a_groups_name_in_place_of_true_is_an_error_that_says_so(declare, worker):
    task = declare(retry=0)
    job = task.using(group="a").enqueue()

    assert fail_with(worker, task, *worker.claim(), RetryAfter(60, group="b")) == "dead"
    assert "group must be True or False" in job.info().error.message


@pytest.mark.parametrize("lose", [flush, evict_the_windows, evict_the_list])
def test_a_worker_puts_back_its_groups_starts_and_holds(declare, worker, client, clock, lose):
    task = declare(group_rate_limit="2/h", retry=0)
    for group in ("a b", "held"):
        task.using(group=group).enqueue()
    succeeding, holding = worker.claim(2)
    worker.succeed(succeeding)
    fail_with(worker, task, holding, RetryAfter(600, spend=True, group=True))
    clock.advance(1)
    lose(client)
    for group in ("a b", "held"):
        task.using(group=group).enqueue_many([()] * 3)

    for _ in range(2):
        assert worker.claim() == []
    clock.advance(LEASE)

    assert [job.extras["group"] for job in HandWorker().run_all()] == ["a b"]
    clock.advance(600)
    assert [job.extras["group"] for job in HandWorker().run_all()] == ["held"]


@pytest.mark.django_db(transaction=True)
@pytest.mark.real_redis
def test_the_records_put_back_a_groups_starts_and_holds(declare, client, request):
    task, worker = declare(rate_limit="100/s", group_rate_limit="2/h"), HandWorker()
    task.using(group="a").enqueue()
    worker.succeed(*worker.claim())
    task.using(group="held").enqueue()
    hold(worker, task, *worker.claim(), 600)
    store_events()
    flush(client)
    restore_queue(EventStream(get_server(), "default"))
    for group in ("a", "b", "held"):
        task.using(group=group).enqueue_many([()] * 3)
    clock = request.getfixturevalue("clock")
    clock.advance(1)
    assert HandWorker().claim() == []

    rate_windows.recount("default", QueueLimits("default")(), get_server())

    clock.advance(LEASE)
    assert sorted(job.extras["group"] for job in HandWorker().run_all()) == ["a", "b", "b"]


@pytest.mark.django_db(transaction=True)
@pytest.mark.real_redis
@pytest.mark.parametrize("lose", [flush, evict_the_list])
def test_a_hold_without_limits_is_back_before_its_job_is(declare, worker, client, lose):
    task = declare()
    task.using(group="held").enqueue()
    hold(worker, task, *worker.claim(), 600)
    store_events()
    lose(client)
    check_for_loss(get_server(), "default", checkpoints.read("default").position)
    assert HandWorker().claim() == []

    rate_windows.recount("default", QueueLimits("default")(), get_server())

    store_events()
    _, free = (task.using(group=group).enqueue() for group in ("held", "free"))
    assert ids(HandWorker().run_all()) == [free.id]


def test_a_worker_does_not_bring_back_an_old_hold_that_was_lifted(declare, worker, client, clock):
    task = declare().using(group="a")
    holder = task.enqueue()
    hold(worker, task, *worker.claim(), 86_400_000)
    holder.reschedule(delay=0)
    worker.run_all()
    clock.advance(601)
    flush(client)
    assert worker.claim() == []

    job = task.enqueue()

    assert ids(worker.claim()) == [job.id]
