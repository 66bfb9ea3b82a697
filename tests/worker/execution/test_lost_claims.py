"""An attempt does not go on beside its successor, nor keep a slot that may be given away."""

import os
import signal

import pytest

from tests.project.flow import (
    alone_at_gate,
    hourly_at_most,
    keep_the_slot,
    leave_no_trace,
    one_at_a_time,
)
from tests.project.troubles import open_gate, wait_at_gate
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_entries, wait_for_record, wait_for_state


@pytest.fixture
def proxy(redis_server, configure):
    configure(LEASE=2)
    with Proxy(redis_server.port) as proxy:
        yield proxy


@pytest.fixture
def behind_proxy(manage, proxy, settings):
    """Starts a worker that the test can cut off from Redis."""
    return lambda: manage("runqueue", DELAYQ={**settings.DELAYQ, "URL": proxy.url})


def steps(journal, label):
    return [entry["what"] for entry in journal.entries() if entry["label"] == label]


def test_a_worker_that_is_cut_off_gives_up_its_slot_in_time_and_the_rest_once_it_is_back(
    behind_proxy, proxy, workers, journal
):
    limited, plain = alone_at_gate.enqueue("slot"), wait_at_gate.enqueue("plain", "plain")
    cut_off = behind_proxy()
    wait_for_entries(journal, "began", 2)
    workers(1)

    proxy.black_hole()

    wait_for_entries(journal, "began", 4)
    assert steps(journal, "slot") == ["began", "cleaned up", "began"]
    assert steps(journal, "plain") == ["began", "began"]

    proxy.heal()

    cut_off.wait_for_output("Redis no longer has its claim")
    for gate in ("slot", "plain"):
        open_gate(gate)
    # Neither has a retry to spend.
    assert [wait_for_record(job, "succeeded").attempts for job in (limited, plain)] == [2, 2]
    assert sorted(journal.labels()) == ["plain", "slot"]


@pytest.mark.parametrize("how", ["holding the GIL", "under a frozen supervisor"])
def test_a_job_that_does_not_react_is_killed_before_its_slot_is_given_away(
    behind_proxy, proxy, workers, journal, how
):
    job = keep_the_slot.enqueue(how)
    first = behind_proxy()
    wait_for_entries(journal, "entered", 1)
    workers(1)
    assert job.attempts == 1

    proxy.black_hole() if how == "holding the GIL" else os.kill(first.pid, signal.SIGSTOP)

    assert job.result(30) is False
    os.kill(first.pid, signal.SIGCONT)
    first.wait_for_output("a job did not stop while its lease on a concurrency slot ran out")


def test_an_applied_cancel_stops_an_attempt_that_was_given_up_for_lost(
    behind_proxy, proxy, workers, manage, journal
):
    job = leave_no_trace.enqueue()
    behind_proxy()
    wait_for_entries(journal, "began", 1)
    assert manage("delayq", "pause", "default").wait() == 0
    workers(1)
    proxy.black_hole()
    wait_for_state(job, "ready")

    assert job.cancel() == "applied"
    proxy.heal()

    wait_for_entries(journal, "cleaned up", 1)


def test_a_flush_stops_the_holder_of_a_slot_but_not_a_job_that_nothing_would_run_again(
    workers, configure, redis_server, journal
):
    configure(LEASE=2, AUDIT="off", OUTBOX=False)
    [worker] = workers(1)
    wait_at_gate.enqueue("plain", "plain")
    alone_at_gate.enqueue("slot")
    wait_for_entries(journal, "began", 2)

    redis_server.client.flushall()

    worker.wait_for_output("was interrupted")
    assert steps(journal, "slot") == ["began", "cleaned up"]
    open_gate("plain")
    wait_for(lambda: journal.labels() == ["plain"])


def test_a_slot_that_a_flush_took_is_not_given_away_while_its_holder_is_cut_off(
    behind_proxy, proxy, manage, redis_server, journal
):
    job = keep_the_slot.enqueue("blocked in C")
    behind_proxy()
    wait_for_record(job, "running")
    proxy.black_hole()
    redis_server.client.flushall()

    successor = keep_the_slot.enqueue("next")
    # `workers` counts listeners, and the cut-off one may be killed meanwhile.
    manage("runqueue")

    assert successor.result(30) is False


def test_a_new_worker_keeps_to_a_rate_after_a_flush(burst, configure, redis_server, journal):
    configure(LEASE=2)
    hourly_at_most.enqueue("before")
    burst()
    redis_server.client.flushall()
    hourly_at_most.enqueue("after")
    one_at_a_time.enqueue("held for a lease")

    burst()

    assert journal.labels("limited") == ["before"]
    assert journal.labels("left") == ["held for a lease"]
