import sys
import time

import psutil
import pytest

from django_delayq import Retry
from django_delayq.worker.supervisor.child_process import TIMEOUT_MARGIN
from tests.project.troubles import (
    await_gate,
    block_the_loop,
    compute_with_the_gil,
    hold_the_gil,
    open_gate,
    wait_at_gate,
)
from tests.worker.helpers import wait_for_entries, wait_for_state


@pytest.mark.parametrize(
    ("culprit", "arguments", "bystander"),
    [(hold_the_gil, [120], wait_at_gate), (block_the_loop, [], await_gate)],
)
def test_a_frozen_process_gets_no_grace_and_its_other_jobs_are_hit_once(
    manage, journal, culprit, arguments, bystander
):
    others = bystander.enqueue_many([("gate", "other")] * 2)
    manage("runqueue", "--grace", "3600")
    wait_for_entries(journal, "began", 2)

    frozen = culprit.using(timeout=0.2).enqueue(*arguments)

    again = wait_for_entries(journal, "began", 6)[3:]
    [isolated] = [entry["pid"] for entry in again if entry["label"] is None]
    assert [entry["pid"] for entry in again].count(isolated) == 1
    open_gate("gate")
    for job in others:
        job.result(30)
    assert [job.attempts for job in (frozen, *others)] == [2, 2, 2]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux shows which thread runs.")
def test_a_long_call_within_its_timeout_is_not_killed_for_a_job_that_it_holds_up(manage, journal):
    wait_at_gate.using(timeout=1).enqueue("never opens")
    manage("runqueue")
    wait_for_entries(journal, "began", 1)

    job = compute_with_the_gil.enqueue(TIMEOUT_MARGIN + 1.5)

    job.result(30)
    assert job.attempts == 1


def test_a_worker_that_was_suspended_past_a_timeout_does_not_count_as_frozen(manage, journal):
    late, other = wait_at_gate.using(timeout=1).enqueue("never"), wait_at_gate.enqueue("gate")
    worker = manage("runqueue")
    began, _ = wait_for_entries(journal, "began", 2)
    supervisor, child = psutil.Process(worker.pid), psutil.Process(began["pid"])
    supervisor.suspend()
    child.suspend()
    time.sleep(TIMEOUT_MARGIN + 1)

    supervisor.resume()
    worker.wait_for_output("is replaced")
    child.resume()

    wait_for_state(late, "dead")
    open_gate("gate")
    other.result(30)
    assert other.attempts == 1


def test_the_retry_of_a_job_that_froze_its_process_runs_isolated(manage, journal):
    job = hold_the_gil.using(timeout=0.2, retry=Retry(1, backoff=0)).enqueue(120)
    worker = manage("runqueue")
    wait_for_entries(journal, "began", 2)
    assert job.info().error.type.endswith("JobTimeout")
    beside_the_retry = {child.pid for child in psutil.Process(worker.pid).children()}

    wait_at_gate.enqueue("never opens")

    *_, other = wait_for_entries(journal, "began", 3)
    assert other["pid"] in beside_the_retry
