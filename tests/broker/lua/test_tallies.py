"""What a reporter counts, and how that reaches Redis."""

import logging

import pytest

from django_delayq.broker import get_server
from django_delayq.broker.connection.scripts import script
from django_delayq.broker.metrics import BINS, OTHER, MetricsStore, TaskMetrics, Timing
from django_delayq.core.job import EventKind, Settlement, State
from django_delayq.worker.reporting.reporter import Reporter
from tests.broker.looking import BASE, commands_run
from tests.project.tasks import echo
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for


@pytest.fixture
def reporter():
    reporter = Reporter(0)
    yield reporter
    reporter.close()


@pytest.fixture
def job(worker):
    echo.enqueue()
    return worker.claim()[0]


def success(job, **timing):
    return Settlement(job, EventKind.SUCCEEDED, **timing), State.SUCCEEDED


def counted():
    totals = MetricsStore(get_server(), "default").totals()
    return {task: found.metrics for task, found in totals.items()}


@pytest.mark.parametrize(
    ("kind", "state", "expected"),
    [
        (EventKind.SUCCEEDED, State.SUCCEEDED, TaskMetrics(succeeded=1)),
        (EventKind.FAILED, State.SCHEDULED, TaskMetrics(failed=1)),
        (EventKind.FAILED, State.DEAD, TaskMetrics(failed=1, dead=1)),
        (EventKind.LOST, State.SCHEDULED, TaskMetrics(failed=1)),
        (EventKind.DISCARDED, State.DISCARDED, TaskMetrics(discarded=1)),
        (EventKind.POSTPONED, State.SCHEDULED, TaskMetrics()),
        (EventKind.INTERRUPTED, State.SCHEDULED, TaskMetrics()),
        (EventKind.RETURNED, State.SCHEDULED, None),
        (EventKind.SUCCEEDED, None, None),
    ],
)
def test_each_ending_is_counted_as_what_it_is(reporter, job, kind, state, expected):
    reporter.report(iter([(Settlement(job, kind), state)]))
    reporter.flush(5)

    assert counted().get(echo.name) == expected


def test_jobs_that_end_without_an_attempt_are_no_failures(reporter, job, worker):
    dependent = job._replace(state=State.WAITING)
    reporter.report([(Settlement(dependent, EventKind.FAILED, dead=True), State.DEAD)])
    reply = worker.claims.exchange(0)._replace(malformed=["junk"], expired=[["late", echo.name]])
    reporter.report_exchange("default", reply)
    reporter.flush(5)

    assert counted() == {echo.name: TaskMetrics(dead=1, expired=1), OTHER: TaskMetrics(dead=1)}


def test_timings_fall_into_their_bins_and_are_sent_unasked(reporter, job):
    reporter.report(
        [
            success(job, started=job.due - 1, duration=0.25),
            success(job, started=job.due + 1500, duration=4000),
        ]
    )

    totals = wait_for(MetricsStore(get_server(), "default").totals)[echo.name]
    assert totals.metrics.duration == Timing(2, 4000.25, 4000)
    assert totals.metrics.lateness == Timing(2, 1.5, 1.5)
    assert totals.duration_bins == [int(place in (3, BINS - 1)) for place in range(BINS)]
    assert totals.lateness_bins == [int(place in (0, 5)) for place in range(BINS)]


def test_an_alias_counts_for_its_task_and_unknown_names_count_together(reporter, job, declare):
    declare("new", aliases=["old"])

    reporter.report(success(job._replace(task=name)) for name in ("old", "new", "\0" * 9999, "?"))
    reporter.flush(5)

    assert counted() == {"new": TaskMetrics(succeeded=2), OTHER: TaskMetrics(succeeded=2)}


@pytest.mark.real_redis
def test_counts_outlast_an_outage_and_a_lost_reply_and_arrive_once(
    reporter, job, redis_server, configure
):
    with Proxy(redis_server.port) as proxy:
        configure(URL=f"{proxy.url}?socket_timeout=0.3")
        lost = proxy.withhold_reply(
            lambda request: any(p in request for p in script("add_metrics"))
        )
        reporter.report([success(job)])
        wait_for(lambda: reporter.flush(5) and lost.happened)
        proxy.black_hole()
        reporter.report([success(job)] * 2)

        assert reporter.flush(5)

        proxy.heal()
        reporter.report([success(job)] * 4)
        wait_for(lambda: reporter.flush(5) and counted()[echo.name].succeeded >= 7)
        assert counted() == {echo.name: TaskMetrics(succeeded=7)}


def test_a_refusal_is_logged_once_and_loses_nothing(reporter, job, client, caplog):
    client.rpush(BASE + "totals", "junk")
    for _ in range(2):
        reporter.report([success(job)])
        reporter.flush(5)
    client.delete(BASE + "totals")
    reporter.flush(5)

    assert caplog.text.count("Cannot keep the history of the queue default") == 1
    assert counted() == {echo.name: TaskMetrics(succeeded=2)}


@pytest.mark.real_redis
def test_a_reporter_with_nothing_to_tell_leaves_redis_alone(reporter, client):
    client.config_resetstat()

    reporter.report([])
    reporter.flush(5)

    assert "evalsha" not in commands_run(client)


def test_a_backlog_that_is_gone_before_the_next_sample_leaves_its_peak(reporter, worker):
    echo.enqueue_many([()] * 200)
    for reply in [worker.claims.exchange(100) for _ in range(3)]:
        reporter.report_exchange("default", reply)
    reporter.flush(5)

    buckets = MetricsStore(get_server(), "default").last_hour().buckets
    assert max(bucket.ready or 0 for bucket in buckets) == 200


def test_a_watched_queue_is_sampled_though_no_job_ends():
    echo.enqueue()
    history = MetricsStore(get_server(), "default")

    reporter = Reporter(0, watched=["default"])

    wait_for(lambda: any(bucket.ready == 1 for bucket in history.last_hour().buckets))
    reporter.close()


def test_a_record_factory_that_sets_the_same_field_breaks_nothing(reporter, job, caplog):
    def with_task(*args, **kwargs):
        record = plain(*args, **kwargs)
        record.task = "the project's"
        return record

    plain = logging.getLogRecordFactory()
    logging.setLogRecordFactory(with_task)
    try:
        reporter.report([(Settlement(job, EventKind.FAILED, note="boom"), State.DEAD)])
    finally:
        logging.setLogRecordFactory(plain)
    reporter.flush(5)

    assert [record.task for record in caplog.records] == [echo.name]
