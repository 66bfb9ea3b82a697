import pytest

from django_delayq import JobFailed
from tests.project.durable import auntil_cancelled, catch_the_cancel, until_cancelled
from tests.project.tasks import echo
from tests.project.troubles import await_gate, open_gate, wait_at_gate
from tests.worker.helpers import history, wait_for_entries, wait_for_record, wait_for_state


@pytest.fixture(autouse=True)
def _declared(_troubles_are_declared, configure, settings):
    configure(IMPORTS=[*settings.DELAYQ["IMPORTS"], "tests.project.durable"])


@pytest.mark.quick
def test_a_task_that_notices_its_cancel_ends_cancelled_and_frees_no_dependent(manage, journal):
    jobs = [until_cancelled.enqueue(), auntil_cancelled.enqueue()]
    dependent = echo.using(after=jobs[0]).enqueue()
    manage("runqueue")
    wait_for_entries(journal, "began", 2)

    assert [job.cancel() for job in jobs] == ["running"] * 2

    for job in jobs:
        record = wait_for_record(job, "cancelled")
        assert history(record) == [("enqueued", 0), ("started", 1)] + [("cancelled", 1)] * 2
    with pytest.raises(JobFailed, match="ended cancelled"):
        jobs[0].result()
    wait_for_state(dependent, "cancelled")


def test_a_task_that_never_asks_still_succeeds(manage, journal):
    job = wait_at_gate.enqueue("gate")
    manage("runqueue")
    wait_for_entries(journal, "began", 1)
    assert not job.info().cancel_requested

    job.cancel()
    assert job.info().cancel_requested
    open_gate("gate")

    wait_for_state(job, "succeeded")


def test_an_interruption_runs_finally_and_spares_the_other_jobs(manage, journal):
    jobs = [wait_at_gate.enqueue("never"), await_gate.enqueue("never"), catch_the_cancel.enqueue()]
    other = wait_at_gate.enqueue("gate")
    manage("runqueue")
    wait_for_entries(journal, "began", 4)
    jobs[0].cancel()

    for job in jobs:
        assert job.cancel(interrupt=True) == "running"
        wait_for_state(job, "cancelled")
    open_gate("gate")

    wait_for_state(other, "succeeded")
    assert [job.attempts for job in jobs] == [1, 1, 1]
    assert (len(journal.entries("cleaned up")), len(journal.entries("caught"))) == (3, 1)


def test_a_cancel_reaches_a_task_whose_worker_may_not_subscribe(own_redis, manage, journal):
    own_redis().client.execute_command("ACL", "SETUSER", "default", "resetchannels")
    job = until_cancelled.enqueue()
    manage("runqueue")
    wait_for_entries(journal, "began", 1)

    job.cancel()

    wait_for_state(job, "cancelled")
    assert len(journal.entries("noticed")) == 1
