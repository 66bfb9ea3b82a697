import psutil
import pytest

from django_delayq import Retry
from tests.project.troubles import await_gate, block_the_loop, hold_the_gil, open_gate, wait_at_gate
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

    wait_for_state(frozen, "dead")
    assert frozen.info().error.type.endswith("JobTimeout")
    open_gate("gate")
    for job in others:
        job.result(30)
    assert [job.attempts for job in (frozen, *others)] == [2, 2, 2]


def test_the_retry_of_a_job_that_froze_its_process_runs_isolated(manage, journal):
    hold_the_gil.using(timeout=0.2, retry=Retry(1, backoff=0)).enqueue(120)
    worker = manage("runqueue")
    wait_for_entries(journal, "began", 2)
    beside_the_retry = {child.pid for child in psutil.Process(worker.pid).children()}

    wait_at_gate.enqueue("never opens")

    *_, other = wait_for_entries(journal, "began", 3)
    assert other["pid"] in beside_the_retry
