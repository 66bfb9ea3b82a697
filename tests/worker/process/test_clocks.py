import os
import signal
import time

from django.utils import timezone

from django_delayq import get_job
from tests.project.clock import SKEW_VARIABLE
from tests.project.tasks import mark
from tests.project.troubles import open_gate, wait_at_gate
from tests.worker.helpers import DURABLE, wait_for_entries, wait_for_record, wait_for_result

SKEW = 300
FAST = {SKEW_VARIABLE: str(SKEW)}


def test_a_worker_whose_clock_is_fast_starts_nothing_early_and_reaps_no_live_lease(
    manage, configure, journal
):
    configure(LEASE=2)
    held = wait_at_gate.enqueue("gate")
    manage("runqueue", "--threads", "1")
    wait_for_entries(journal, "began", 1)
    manage("runqueue", environment=FAST)
    due = time.time() + 3

    # The other worker's one thread is taken, so the fast one runs this.
    wait_for_result(mark.using(delay=3).enqueue("timer"))

    [ran] = journal.entries("ran")
    assert due - 0.001 <= ran["time"] - SKEW <= time.time()
    open_gate("gate")
    assert wait_for_record(held, "succeeded").attempts == 1


def test_a_worker_whose_clock_is_fast_records_true_times_also_for_a_lost_attempt(manage, journal):
    start = timezone.now()
    job = wait_at_gate.enqueue("gate")
    manage("runqueue", environment=FAST)
    [began] = wait_for_entries(journal, "began", 1)

    os.kill(began["pid"], signal.SIGKILL)
    open_gate("gate")

    events = wait_for_record(job, "succeeded").events
    for kind in ("lost", "succeeded"):
        assert start <= events.get(kind=kind).started_at <= timezone.now()


def test_a_producer_whose_clock_is_wrong_gets_its_delay_by_every_route(
    manage, burst, own_redis, journal
):
    server = own_redis(*DURABLE)
    producers = [
        manage("set_timers", "3", environment={SKEW_VARIABLE: str(skew)}) for skew in (SKEW, -SKEW)
    ]
    wait_for_entries(journal, "began", 2)
    server.kill()
    open_gate("outage")
    for producer in producers:
        assert producer.wait() == 0
        assert "wait in the outbox" in producer.output
    server.start()

    burst("--queues", "default")

    offset = time.time() - time.monotonic()
    for timer in wait_for_entries(journal, "set", 6):
        called = get_job(timer["job"]).due_at.timestamp() - 3 - offset
        # A producer errs late by its round trip to Redis, for which it waits a second at most.
        assert timer["before"] - 0.05 <= called <= timer["after"] + 1, timer
