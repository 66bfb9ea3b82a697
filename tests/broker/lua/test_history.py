import pytest

from django_delayq.broker import get_server
from django_delayq.broker.metrics import BINS, OTHER, MetricsStore, TaskMetrics, Timing, Totals
from tests.broker.looking import BASE, commands_run, lasting_keys
from tests.project.tasks import echo

ONE = Totals(TaskMetrics(succeeded=1))


@pytest.fixture
def history(clock):
    """At the start of a half hour."""
    clock.advance(-clock.millis % 1_800_000 / 1000)
    return MetricsStore(get_server(), "default")


def test_an_empty_history_has_every_bucket_and_ends_with_the_current_one(history, clock):
    start = clock.millis
    clock.advance(59.999)

    for period, width, count in ((history.last_hour(), 60, 60), (history.last_day(), 1800, 48)):
        starts = [start - back * width * 1000 for back in reversed(range(count))]
        assert (period.width, period.tasks) == (width, {})
        assert period.buckets == [(each, TaskMetrics(), None, None, False) for each in starts]
    assert history.totals() == {}


def test_counts_add_up_by_bucket_by_task_and_in_all(history, clock):
    bins = list(range(BINS))
    slow = TaskMetrics(1, 2, 3, 4, Timing(2, 3.5, 3), Timing(2, 0.5, 0.375))
    quick = TaskMetrics(succeeded=1, duration=Timing(1, 0.25, 0.25), lateness=Timing(1, 2, 2))
    both = TaskMetrics(2, 2, 3, 4, Timing(3, 3.75, 3), Timing(3, 2.5, 2))

    history.add(("one", 1), {"a": Totals(slow, bins), "订单/b": Totals(quick)})
    clock.advance(60)
    history.add(("one", 2), {"a": Totals(quick, bins, bins)})

    hour, day = history.last_hour(), history.last_day()
    assert [bucket.metrics for bucket in hour.buckets[-3:]] == [TaskMetrics(), both, quick]
    assert day.buckets[-1].metrics == both.plus(quick)
    assert hour.tasks == day.tasks == {"a": both, "订单/b": quick}
    assert history.totals()["a"] == (both, [2 * count for count in bins], bins)
    assert (both.duration.mean, Timing().mean) == (1.25, 0)


def test_counts_leave_the_hour_and_then_the_day_but_not_the_totals(history, clock, client):
    history.add(("one", 1), {"a": ONE})
    assert lasting_keys(client) == set()

    for seconds, in_hour, in_day in ((3599, 1, 1), (1, 0, 1), (23 * 3600 - 1, 0, 1), (1, 0, 0)):
        clock.advance(seconds)
        assert (len(history.last_hour().tasks), len(history.last_day().tasks)) == (in_hour, in_day)
    assert history.totals()["a"].metrics == ONE.metrics


def test_counts_that_are_sent_again_are_added_once(history):
    for origin in (("one", 1), ("one", 1), ("two", 1), ("one", 2), ("one", 1)):
        history.add(origin, {"a": ONE})

    assert history.totals()["a"].metrics.succeeded == 3
    assert history.last_hour().tasks["a"].succeeded == 3


def test_a_counter_with_sixteen_digits_still_counts_by_one(history):
    history.add(("one", 1), {"a": Totals(TaskMetrics(succeeded=10**15))})
    history.add(("one", 2), {"a": ONE})

    assert history.totals()["a"].metrics.succeeded == 10**15 + 1


def test_tasks_past_the_two_hundredth_are_counted_together(history):
    history.add(("one", 1), {f"task{number}": ONE for number in range(230)})
    history.add(("one", 2), {"task0": ONE, "late": ONE})

    tasks = history.last_hour().tasks
    assert (len(tasks), tasks["task0"].succeeded, tasks[OTHER].succeeded) == (201, 2, 31)
    assert history.totals().keys() == tasks.keys()


def test_a_bucket_keeps_the_greatest_depths(history, clock, worker):
    echo.enqueue_many([()] * 3)
    history.sample()
    worker.run_all()
    echo.using(delay=3600).enqueue()
    history.add(("one", 1), {"a": ONE})
    clock.advance(135)

    assert history.sample() == 45
    depths = [bucket[2:4] for bucket in history.last_hour().buckets[-3:]]
    assert depths == [(3, 1), (None, None), (0, 1)]
    assert history.last_day().buckets[-1][2:4] == (3, 1)


def test_a_peak_that_a_claim_saw_is_kept_with_or_without_counts(history):
    history.sample()
    history.add(("one", 1), {}, peak=200)
    assert history.last_hour().buckets[-1].ready == 200

    history.add(("one", 2), {"a": ONE}, peak=300)
    history.add(("one", 3), {"a": ONE}, peak=5)
    assert history.last_hour().buckets[-1].ready == history.last_day().buckets[-1].ready == 300


def test_a_claim_counts_the_ready_jobs_of_every_priority_and_the_due_timers(clock, worker):
    cancelled, *_ = echo.enqueue_many([()] * 5)
    cancelled.cancel()
    echo.using(delay=1).enqueue_many([()] * 20)
    echo.using(delay=1, priority=-5).enqueue_many([()] * 100)
    echo.using(delay=600).enqueue()
    clock.advance(2)

    assert [worker.claims.exchange(want).ready for want in (2, 100, 100, 1)] == [124, 122, 22, 0]


@pytest.mark.real_redis
def test_counting_a_backlog_of_immediate_jobs_costs_a_claim_one_command(client, worker):
    echo.enqueue_many([()] * 5)
    client.config_resetstat()

    assert worker.claims.exchange(1).ready == 5
    commands = commands_run(client)
    assert (commands["scard"], commands.get("zcount")) == (1, None)


@pytest.mark.real_redis
def test_an_idle_sample_costs_eight_commands_and_a_second_workers_four(history, clock, client):
    history.sample()
    clock.advance(60)

    for expected in (8, 4):
        client.config_resetstat()
        history.sample()
        assert sum(commands_run(client).values()) - 1 == expected


@pytest.mark.real_redis
def test_a_full_redis_still_takes_counts(history, client):
    client.config_set("maxmemory", 1)
    try:
        history.add(("one", 1), {"a": ONE})
        assert history.last_hour().tasks == {"a": ONE.metrics}
    finally:
        client.config_set("maxmemory", 0)


@pytest.mark.parametrize("junk", [b"\xff", "7", "[]", '{"tasks": 1}', '{"tasks": {"a": "1 x"}}'])
def test_junk_under_a_key_reads_as_nothing_and_is_overwritten(history, clock, client, junk):
    client.mset({f"{BASE}totals": junk, f"{BASE}history:60:{clock.millis // 1000}": junk})
    assert history.totals() == history.last_hour().tasks == {}

    history.add(("one", 1), {"a": Totals(TaskMetrics(dead=1))})

    assert history.totals()["a"].metrics.dead == history.last_hour().tasks["a"].dead == 1
