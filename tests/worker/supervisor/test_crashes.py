import os
import signal

import pytest

from django_delayq import get_queue
from django_delayq.worker.execution.outcomes import MAX_LOSSES
from tests.project.tasks import echo, mark
from tests.project.troubles import (
    block_in_c,
    hold_the_gil,
    kill_own_process,
    open_gate,
    wait_at_gate,
    wait_at_gate_of_attempt,
)
from tests.support.claiming import HandWorker
from tests.support.waiting import wait_for
from tests.support.workers import is_running
from tests.worker.helpers import (
    history,
    wait_for_entries,
    wait_for_record,
    wait_for_result,
    wait_for_state,
    wait_until_serving,
)

RERUN = [("enqueued", 0), ("started", 1), ("lost", 1), ("started", 2), ("succeeded", 2)]


@pytest.mark.quick
def test_a_killed_childs_jobs_rerun_without_waiting_for_the_lease(manage, configure, journal):
    configure(LEASE=3600)
    jobs = [wait_at_gate.enqueue("gate", n) for n in range(3)]
    manage("runqueue")
    child = wait_for_entries(journal, "began", 3)[0]["pid"]

    os.kill(child, signal.SIGKILL)

    wait_for_entries(journal, "began", 6)
    open_gate("gate")
    for job in jobs:
        record = wait_for_record(job, "succeeded")
        assert history(record) == RERUN
        lost = record.events.get(kind="lost")
        assert "SIGKILL" in lost.error
        assert f":{child}:" in lost.worker
    assert sorted(journal.labels()) == [0, 1, 2]


def test_a_killed_workers_jobs_rerun_once_its_lease_has_run_out(manage, configure, journal):
    configure(LEASE=1)
    job = wait_at_gate.enqueue("gate")
    doomed = manage("runqueue")
    wait_for_entries(journal, "began", 1)
    manage("runqueue")

    doomed.signal_group(signal.SIGKILL)

    wait_for_entries(journal, "began", 2)
    open_gate("gate")
    assert history(wait_for_record(job, "succeeded")) == RERUN
    assert len(journal.entries("ran")) == 1


def test_children_and_their_subprocesses_die_with_the_supervisor(manage, journal):
    block_in_c.enqueue()
    worker = manage("runqueue")
    [began] = wait_for_entries(journal, "began", 1)
    assert is_running(began["pid"])

    worker.kill()

    wait_for(lambda: not is_running(began["pid"]) and not is_running(began["helper"]))


def test_a_burst_takes_over_from_a_worker_that_is_long_gone(burst, configure, redis_server):
    configure(LEASE=1)
    job = echo.enqueue("again")
    HandWorker(lease=0.001).claim()
    wait_for(lambda: redis_server.client.info("server")["uptime_in_seconds"] >= 1)

    burst()

    assert (job.state, job.attempts) == ("succeeded", 2)


def test_a_task_that_holds_the_gil_keeps_its_lease(manage, configure, journal):
    configure(LEASE=1)
    manage("runqueue")
    manage("runqueue")
    job = hold_the_gil.enqueue(3)

    wait_for_result(job)

    assert job.attempts == 1
    assert len(journal.entries("began")) == 1


def test_a_job_that_kills_its_process_ends_dead_and_takes_no_other_with_it(burst, journal):
    good = mark.using(retry=0).enqueue_many((n,) for n in range(50))
    poison = kill_own_process.enqueue()
    good += mark.using(retry=0).enqueue_many((n,) for n in range(50, 100))

    burst("-v0")

    assert {job.state for job in good} == {"succeeded"}
    assert list(get_queue().jobs("dead")) == [poison]
    assert "SIGKILL" in poison.info().error.message
    assert len(journal.entries("crashed")) == MAX_LOSSES


def test_a_cancel_during_a_lost_attempt_keeps_the_job_from_running_again(manage, journal):
    job = wait_at_gate.enqueue("gate")
    manage("runqueue")
    [began] = wait_for_entries(journal, "began", 1)
    assert job.cancel() == "running"

    os.kill(began["pid"], signal.SIGKILL)

    wait_for_state(job, "cancelled")
    wait_until_serving()
    assert len(journal.entries("began")) == 1


def test_the_children_of_a_suspended_worker_claim_nothing_more(manage, configure, journal):
    configure(LEASE=1.5)
    job = wait_at_gate.enqueue("gate")
    suspended = manage("runqueue")
    [first] = wait_for_entries(journal, "began", 1)
    suspended.signal_group(signal.SIGSTOP)
    manage("runqueue", "--threads", "1")
    wait_for_entries(journal, "began", 2)

    # The other worker's one thread is taken, so only the suspended one's child could run this.
    waiting = mark.enqueue("later")
    open_gate("gate")

    waiting.result(30)
    assert [entry["pid"] for entry in journal.entries("began")].count(first["pid"]) == 1
    assert [e["pid"] for e in journal.entries("ran") if e["label"] == "later"] != [first["pid"]]
    suspended.signal_group(signal.SIGCONT)
    suspended.wait_for_output("the job had been taken from this worker")
    assert history(wait_for_record(job, "succeeded")) == RERUN


def test_the_late_acknowledgement_of_a_resumed_worker_changes_nothing(manage, configure, journal):
    configure(LEASE=1.5)
    job = wait_at_gate_of_attempt.enqueue()
    frozen = manage("runqueue")
    [first] = wait_for_entries(journal, "began", 1)
    for pid in (frozen.pid, first["pid"]):
        os.kill(pid, signal.SIGSTOP)
    manage("runqueue", "--threads", "1")
    wait_for_entries(journal, "began", 2)

    open_gate("attempt 1")
    for pid in (frozen.pid, first["pid"]):
        os.kill(pid, signal.SIGCONT)

    frozen.wait_for_output("the job had been taken from this worker")
    assert job.state == "running"
    # The other worker's one thread is taken, so this shows that the resumed one serves again.
    wait_until_serving()
    open_gate("attempt 2")
    assert job.result(30) == 2
    assert history(wait_for_record(job, "succeeded")) == RERUN
