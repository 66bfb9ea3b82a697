"""Real workers on the roster."""

import signal
import socket

import pytest

from django_delayq import State
from django_delayq.broker import get_server, get_store
from django_delayq.broker.workers import WorkerRegistry
from tests.project.troubles import open_gate, wait_at_gate
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_entries


def listed(queue="default"):
    return WorkerRegistry(get_server(), queue).workers()


@pytest.mark.quick
def test_a_worker_is_listed_from_its_start_until_its_exit(manage, configure, journal):
    # No regular renewal falls within the test, so each change must be announced.
    configure(LEASE=600)
    wait_at_gate.enqueue("end")
    before = get_store("default").now()
    process = manage("runqueue", "--queues", "default,mail", "--processes", "2", "--threads", "3")
    wait_for_entries(journal, "began", 1)

    [worker] = wait_for(lambda: [w for w in listed("mail") if len(w.owners) == 2])
    assert (worker.host, worker.pid) == (socket.gethostname(), process.pid)
    assert (worker.queues, worker.processes, worker.threads) == (("default", "mail"), 2, 3)
    assert (worker.is_alive, worker.is_stopping) == (True, False)
    assert before <= worker.started <= get_store("default").now()
    assert listed("orders") == []

    process.popen.send_signal(signal.SIGTERM)
    wait_for(lambda: listed()[0].is_stopping)
    open_gate("end")
    assert process.wait() == 0
    assert listed() == listed("mail") == []


def test_a_killed_worker_is_listed_as_dead_with_the_owners_of_its_jobs(manage, configure, journal):
    configure(LEASE=1)
    wait_at_gate.enqueue("never")
    process = manage("runqueue")
    wait_for_entries(journal, "began", 1)
    wait_for(lambda: any(worker.owners for worker in listed()))

    process.kill()

    [worker] = wait_for(lambda: [worker for worker in listed() if not worker.is_alive])
    [job] = get_store("default").jobs(State.RUNNING)
    assert worker.owners == (job.claim.rpartition("/")[0],)
