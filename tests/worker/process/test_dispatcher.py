"""A child's main loop, in this process so that a test can hold it up at an exact point."""

import math
import threading
import time

import pytest

from django_delayq import BrokerUnavailable, RetryAfter, delayed_task, get_queue
from django_delayq.broker import MAX_BATCH, Claims, get_server
from django_delayq.worker.process import dispatcher
from django_delayq.worker.process.prefetch import Prefetch
from django_delayq.worker.reporting.reporter import Reporter
from django_delayq.worker.runtime.config import WorkerConfig
from django_delayq.worker.runtime.service import Backoff
from django_delayq.worker.runtime.shared_state import SharedState
from tests.broker.looking import depths
from tests.project.tasks import echo, mark


@pytest.fixture
def burst(redis_server, configure, monkeypatch):
    configure(AUDIT="off", OUTBOX=False, LEASE=60)
    # Other modules declare atomic tasks.
    monkeypatch.setattr(dispatcher, "uses_database", bool)
    reporter = Reporter(verbosity=0)

    def burst(threads):
        plan = WorkerConfig(
            ("default",), 1, threads, 200, grace=5, burst=True, verbosity=0, ticks_until=0
        )
        dispatcher.Dispatcher(
            plan, get_server(), "child", SharedState(plan.capacity), reporter
        ).run()

    yield burst
    reporter.flush(5)
    reporter.close()


@pytest.mark.parametrize("threads", [8, MAX_BATCH])
def test_a_batch_that_waited_for_a_slow_connection_does_not_begin_after_a_pause(
    burst, journal, monkeypatch, threads
):
    # A busy machine would make the jobs too long for a full batch.
    monkeypatch.setattr(Prefetch, "count", MAX_BATCH)
    mark.enqueue_many((number,) for number in range(500))
    exchange, sizes, before_the_pause = Claims.exchange, [0], []

    def slow_after_a_full_batch(*arguments):
        if sizes[-1] == MAX_BATCH:
            # As for silent Sentinels, or a new connection. The threads run dry meanwhile.
            time.sleep(0.5)
            get_queue().pause()
            before_the_pause.extend(journal.labels())
            time.sleep(0.5)
        reply = exchange(*arguments)
        if reply.is_paused:
            # Or the reply could have the jobs handed back before a thread wakes.
            time.sleep(0.1)
        sizes.append(len(reply.jobs))
        return reply

    monkeypatch.setattr(Claims, "exchange", slow_after_a_full_batch)
    burst(threads)

    assert MAX_BATCH in sizes
    assert len(journal.labels()) == len(before_the_pause)
    assert depths() == {"ready": 500 - len(before_the_pause)}


def test_a_hold_on_a_task_stops_its_prefetched_jobs(burst, scratch_registry, monkeypatch):
    monkeypatch.setattr(Prefetch, "count", 10)
    monkeypatch.setattr(dispatcher, "hand_back_at", lambda *_: math.inf)
    monkeypatch.setattr(dispatcher, "is_overdue", lambda *_: False)
    report, is_held, calls = Reporter.report, threading.Event(), []

    def note_the_hold(reporter, endings):
        if any(settlement.hold for settlement, _ in endings):
            is_held.set()
        report(reporter, endings)

    @delayed_task(name="throttled")
    def throttled():
        calls.append(None)
        if len(calls) == 1:
            raise RetryAfter(3600, group=True)
        is_held.wait(30)

    monkeypatch.setattr(Reporter, "report", note_the_hold)
    throttled.enqueue_many([()] * 10)
    burst(threads=1)

    # The thread may have begun its next job before the main loop heard of the hold.
    assert len(calls) <= 2


def test_a_burst_that_gives_up_has_reported_what_it_settled(burst, monkeypatch):
    monkeypatch.setattr(Backoff, "seconds", math.inf)
    # Any batch counts as a full one, after which the report waits for the next request.
    monkeypatch.setattr(dispatcher, "MAX_BATCH", 0)
    echo.enqueue_many([()] * 1000)
    exchange, settled, reported = Claims.exchange, [], []

    def fail_after_a_settlement(*arguments):
        if settled:
            raise BrokerUnavailable("No connection can be made.")
        reply = exchange(*arguments)
        settled.extend(reply.settled)
        return reply

    monkeypatch.setattr(Claims, "exchange", fail_after_a_settlement)
    monkeypatch.setattr(Reporter, "report", lambda _, endings: reported.extend(endings))
    # Or it would be made before a sleep.
    monkeypatch.setattr(dispatcher.Dispatcher, "_next_due", lambda _: 0)
    with pytest.raises(BrokerUnavailable):
        burst(threads=1)

    assert reported == settled
