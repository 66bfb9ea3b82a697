import pytest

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
    frozen = hold_the_gil.using(timeout=0.2, retry=1).enqueue(120)
    manage("runqueue")
    wait_for_state(frozen, "scheduled")
    wait_at_gate.enqueue("never opens")
    wait_for_entries(journal, "began", 2)

    frozen.reschedule(delay=0)

    _, other, retry = wait_for_entries(journal, "began", 3)
    assert retry["pid"] != other["pid"]
