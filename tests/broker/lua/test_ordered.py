"""The order of an ordered task's groups, among the jobs that Redis has."""

import pytest

from django_delayq.broker import Leases, get_server
from django_delayq.core.job import EventKind, Settlement
from tests.broker.looking import BASE, commands_run, depths, drain, ids, lasting_keys
from tests.support.claiming import HandWorker, do_chores


def take_over(job, **options):
    Leases(get_server(), "default").settle([Settlement(job, EventKind.LOST, **options)])


COMEBACKS = {
    "retry": lambda worker, job: worker.retry(job, delay=9),
    "postponed": lambda worker, job: worker.settle(Settlement(job, EventKind.POSTPONED, delay=9)),
    "deferred": lambda worker, job: worker.settle(Settlement(job, EventKind.DEFERRED, delay=9)),
    "interrupted": lambda worker, job: worker.settle(
        Settlement(job, EventKind.INTERRUPTED, delay=9)
    ),
    "taken over": lambda worker, job: take_over(job, delay=9),
}
ENDS = {
    "success": lambda worker, job: worker.succeed(job),
    "death": lambda worker, job: worker.bury(job),
    "discard": lambda worker, job: worker.settle(Settlement(job, EventKind.DISCARDED)),
}


@pytest.fixture
def task(declare):
    return declare(ordered=True)


def assert_nothing_is_left(client):
    assert lasting_keys(client) == set()


def test_a_group_runs_one_job_at_a_time_beside_other_groups(task, worker, client):
    first, second = task.using(group="a").enqueue_many([(), ()])
    other, ungrouped = task.using(group="b").enqueue(), task.enqueue_many([(), ()])

    running = worker.claim(10)
    assert sorted(ids(running)) == ids([first, other, ungrouped[0]])

    for job in running:
        worker.succeed(job)
    assert sorted(ids(worker.run_all())) == ids([second, ungrouped[1]])
    assert_nothing_is_left(client)


@pytest.mark.parametrize("come_back", COMEBACKS.values(), ids=COMEBACKS)
def test_the_head_keeps_its_place_while_it_waits_to_run_again(task, worker, clock, come_back):
    head, later = task.enqueue(), task.using(priority=10).enqueue()
    come_back(worker, *worker.claim(2))

    exchanged = worker.claims.exchange(2)
    assert (exchanged.jobs, exchanged.wait) == ([], 9)
    assert later.state == "waiting"

    clock.advance(9)
    assert ids(worker.run_all()) == ids([head, later])


def test_a_poison_job_holds_its_group_until_it_has_run_alone(task, worker, clock):
    head, later = task.enqueue_many([(), ()])
    take_over(*worker.claim(), isolate=True)
    assert worker.claim() == []

    assert ids(HandWorker(isolated=True).run_all()) == [head.id]

    clock.advance(0.25)
    assert ids(worker.run_all()) == [later.id]


@pytest.mark.parametrize("end", ENDS.values(), ids=ENDS)
def test_the_end_of_the_head_lets_the_next_job_go(task, worker, end):
    task.enqueue()
    later = task.using(priority=10).enqueue()
    [head] = worker.claim(2)

    end(worker, head)

    assert ids(worker.claim(2)) == [later.id]


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("how", ["cancel", "replace", "expire", "forget"])
def test_a_head_that_waits_for_a_retry_can_be_ended_in_other_ways(task, worker, clock, client, how):
    grouped = task.using(group="a")
    head = grouped.using(key=1, expires=5 if how == "expire" else None).enqueue()
    expected = [grouped.using(priority=10).enqueue()]
    worker.retry(*worker.claim(), delay=3600)
    assert worker.claim() == []

    if how == "cancel":
        head.cancel()
    elif how == "replace":
        expected.append(grouped.using(key=1).enqueue())
    elif how == "forget":
        head.forget()
    else:
        clock.advance(6)

    assert ids(worker.run_all()) == ids(expected)
    assert_nothing_is_left(client)


def test_priority_decides_between_groups_and_never_within_one(task, declare, worker, clock):
    low, high = (task.using(group="a", priority=each).enqueue() for each in (-5, 10))
    other_group = task.using(group="b", priority=5).enqueue()
    other_task = declare("plain").enqueue()

    assert ids(worker.run_all()) == ids([other_group, other_task, low, high])


def test_a_timer_holds_nothing_back_and_takes_its_place_when_it_is_due(task, worker, clock):
    timer, first = task.using(delay=5).enqueue(), task.enqueue()
    assert ids(worker.run_all()) == [first.id]

    before = task.enqueue()
    clock.advance(5)
    after = task.enqueue()

    assert ids(worker.run_all()) == ids([before, timer, after])


def test_a_dependent_takes_its_place_when_it_is_released(task, declare, worker, clock):
    prerequisite = declare("plain").using(delay=5).enqueue()
    dependent, first = task.using(after=prerequisite).enqueue(), task.enqueue()
    do_chores()
    assert ids(worker.run_all()) == [first.id]

    clock.advance(5)
    worker.succeed(*worker.claim())
    before = task.enqueue()
    do_chores()
    after = task.enqueue()

    assert ids(worker.run_all()) == ids([before, dependent, after])


def test_a_rescheduled_job_takes_a_new_place_unless_it_has_begun(task, worker, clock):
    head, moved, last = task.enqueue_many([()] * 3)
    worker.retry(*worker.claim(), delay=3600)

    moved.reschedule(delay=0)
    head.reschedule(delay=5)
    assert worker.claim() == []

    clock.advance(5)
    assert ids(worker.run_all()) == ids([head, last, moved])


def test_a_replayed_dead_letter_goes_to_the_back(task, worker, clock):
    dead, second = task.enqueue_many([(), ()])
    worker.bury(*worker.claim())

    dead.replay()
    last = task.enqueue()

    assert ids(worker.run_all()) == ids([second, dead, last])


def test_a_renamed_task_keeps_one_order(declare, worker, clock):
    old = declare("old", ordered=True).enqueue_many([(), ()])
    worker.retry(*worker.claim(), delay=5)
    new = declare("new", aliases=["old"], ordered=True).using(priority=10).enqueue()
    assert worker.claim() == []

    clock.advance(5)
    assert ids(worker.run_all()) == ids([*old, new])


@pytest.mark.parametrize("before", [{}, {"concurrency": 5}], ids=["unlimited", "limited"])
def test_jobs_from_before_the_task_was_ordered_obey(declare, worker, clock, client, before):
    unordered = declare(**before)
    jobs = [unordered.enqueue()]
    worker.retry(*worker.claim(), delay=5)
    for priority in (-5, 10, 0):
        clock.advance(0.001)
        jobs += unordered.using(priority=priority).enqueue_many([()] * 100)
    jobs.append(declare(ordered=True).using(priority=20).enqueue())
    assert drain(worker) == []

    clock.advance(5)
    assert ids(worker.run_all()) == ids(jobs)
    assert_nothing_is_left(client)


def test_a_job_from_older_code_is_not_overtaken_once_the_task_is_ordered(declare, worker, clock):
    unordered, ordered = declare(), declare(ordered=True)
    ordered.enqueue()
    worker.run_all()

    old = unordered.enqueue()
    clock.advance(0.001)
    new = ordered.enqueue()

    assert ids(worker.run_all()) == ids([old, new])


def test_a_task_that_is_no_longer_ordered_lets_its_jobs_go(declare, worker, clock):
    _, later = declare(ordered=True).enqueue_many([(), ()])
    worker.retry(*worker.claim(), delay=3600)
    assert worker.claim() == []

    declare()
    clock.advance(30)

    assert ids(worker.claim()) == [later.id]


def test_an_evicted_order_is_rebuilt_from_the_jobs(task, worker, clock, client):
    jobs = [task.enqueue(), task.using(priority=10).enqueue()]
    worker.retry(*worker.claim(), delay=5)

    client.delete(BASE + "order")
    jobs.append(task.using(priority=20).enqueue())
    assert worker.claim() == []

    clock.advance(5)
    assert ids(worker.run_all()) == ids(jobs)


@pytest.mark.real_redis
def test_a_task_that_was_idle_does_not_scan_the_queue_again(task, worker, client):
    task.enqueue()
    worker.run_all()
    scans = commands_run(client)["hscan"]

    job = task.enqueue()

    assert ids(worker.run_all()) == [job.id]
    assert commands_run(client)["hscan"] == scans


@pytest.mark.real_redis
def test_a_held_backlog_costs_another_group_nothing(task, worker, client):
    def cost_of_a_job():
        before = sum(commands_run(client).values())
        job = task.using(group="other").enqueue()
        assert ids(worker.run_all()) == [job.id]
        return sum(commands_run(client).values()) - before

    task.using(group="stuck").enqueue_many([(), ()])
    worker.retry(*worker.claim(), delay=3600)
    cost_of_a_job()
    beside_one = cost_of_a_job()
    task.using(group="stuck").enqueue_many([()] * 2000)

    assert cost_of_a_job() <= beside_one + 5
    assert depths() == {"scheduled": 1, "waiting": 2001}
