import os
import signal
import time

from django.utils import timezone

from tests.process.helpers import wait_for_entries, wait_for_record
from tests.project.clock import SKEW_VARIABLE
from tests.project.tasks import mark
from tests.project.troubles import open_gate, wait_at_gate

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
    mark.using(delay=3).enqueue("timer").result(30)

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
