import pytest

from django_delayq import JobFailed, Retry
from django_delayq.models import JobRecord
from tests.project.tasks import echo, mark
from tests.project.troubles import (
    aswallow_the_timeout,
    await_gate,
    block_in_c,
    open_gate,
    swallow_the_timeout,
    wait_at_gate,
)
from tests.support.waiting import wait_for
from tests.support.workers import is_running
from tests.worker.helpers import history, wait_for_entries, wait_for_state


@pytest.mark.quick
@pytest.mark.parametrize("task", [wait_at_gate, await_gate])
def test_a_timeout_runs_finally_spends_a_retry_and_keeps_the_process(burst, journal, task):
    job = task.using(timeout=0.2, retry=Retry(1, backoff=0)).enqueue("never opens")

    burst()

    with pytest.raises(JobFailed, match=r"JobTimeout: .* timeout of 0\.2 s"):
        job.result()
    assert [entry["what"] for entry in journal.entries()] == ["began", "cleaned up"] * 2
    assert len({entry["pid"] for entry in journal.entries()}) == 1
    assert "troubles.py" in job.info().error.traceback


def test_a_timeout_never_hits_a_later_job_on_the_same_thread(burst):
    hurried = []
    for n in range(400):
        hurried.append(mark.using(timeout=0.00001 * (n + 1), retry=0).enqueue(n))
        echo.using(retry=0).enqueue(n)

    burst("-v0", "--threads", "2")

    echoes = JobRecord.objects.filter(task=echo.name)
    assert list(echoes.values_list("state", "attempts")) == [("succeeded", 1)] * 400
    assert {job.state for job in hurried} <= {"succeeded", "dead"}


def test_a_task_stuck_in_c_is_killed_with_its_subprocess_and_siblings_finish(manage, journal):
    stuck = block_in_c.using(timeout=0.3).enqueue("stuck")
    sibling = wait_at_gate.enqueue("gate", "sibling")
    worker = manage("runqueue")
    [helper] = [e["helper"] for e in wait_for_entries(journal, "began", 2) if "helper" in e]
    worker.wait_for_output("ignores its timeout")

    assert echo.enqueue("served meanwhile").result(30) == "served meanwhile"
    open_gate("gate")

    wait_for_state(stuck, "dead")
    assert stuck.info().error.type.endswith("JobTimeout")
    assert (sibling.state, sibling.attempts) == ("succeeded", 1)
    wait_for(lambda: not is_running(helper))


def test_a_task_that_swallows_its_timeout_is_ended_with_its_process(manage, journal):
    jobs = [t.using(timeout=0.3).enqueue() for t in (swallow_the_timeout, aswallow_the_timeout)]
    manage("runqueue")

    for job in jobs:
        wait_for_state(job, "dead")
        assert (job.info().error.type.rpartition(".")[2], job.attempts) == ("JobTimeout", 1)
    swallowed = journal.entries("swallowed")
    assert {entry["id"] for entry in swallowed} == {job.id for job in jobs}
    assert not is_running(swallowed[0]["pid"])


def test_a_sibling_that_outlasts_the_grace_is_not_charged_for_a_stuck_task(manage, journal):
    stuck = block_in_c.using(timeout=0.3).enqueue("stuck")
    sibling = wait_at_gate.enqueue("gate", "sibling")
    worker = manage("runqueue", "--grace", "0.2")
    wait_for_state(stuck, "dead")
    wait_for(lambda: journal.labels("began").count("sibling") == 2)

    open_gate("gate")

    sibling.result(30)
    assert worker.stop() == 0
    assert ("interrupted", 1) in history(JobRecord.objects.get(pk=sibling.id))
