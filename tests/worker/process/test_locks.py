"""Locks on real workers."""

from django_delayq import get_queue
from tests.project.flow import three_at_a_time
from tests.project.tasks import mark
from tests.support.claiming import enqueue_locked
from tests.worker.helpers import wait_for_entries
from tests.worker.process.test_limits import most_at_once


def test_each_locks_jobs_run_one_at_a_time_and_in_order_on_all_workers(workers, journal):
    get_queue().pause()
    workers(2)
    for number in range(60):
        enqueue_locked(three_at_a_time, number % 2, number)

    get_queue().resume()

    wait_for_entries(journal, "left", 60)
    for lock in range(2):
        entries = [entry for entry in journal.entries() if entry["label"] % 2 == lock]
        assert most_at_once(entries) == 1
        assert [entry["label"] for entry in entries[::2]] == list(range(lock, 60, 2))


def test_a_burst_runs_every_waiter(burst, journal):
    labels = [f"{number:02}" for number in range(30)]
    for label in labels:
        enqueue_locked(mark, 7, label)

    burst()

    assert journal.labels() == labels
