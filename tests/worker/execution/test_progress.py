import pytest

from django_delayq.core.job import Progress
from tests.project.reporting import count_async_to, count_to
from tests.project.troubles import open_gate
from tests.support.waiting import wait_for
from tests.worker.helpers import DURABLE, wait_for_entries, wait_for_state


@pytest.fixture(autouse=True)
def _tasks_are_declared(_troubles_are_declared, configure):
    configure(IMPORTS=["tests.project.reporting"])


def test_a_burst_sends_the_last_report_of_each_task_before_it_exits(burst):
    jobs = count_to.enqueue(5000), count_async_to.enqueue(5000)

    burst()

    assert {job.info().progress for job in jobs} == {Progress(5000, 5000, "row 5000")}


def test_a_task_that_reports_while_redis_is_down_neither_waits_nor_fails(
    own_redis, manage, journal
):
    server = own_redis(*DURABLE)
    job = count_to.enqueue(5000, gate="count")
    manage("runqueue")
    wait_for_state(job, "running")
    server.stop()

    open_gate("count")
    wait_for_entries(journal, "counted", 1)
    server.start()

    assert (job.result(30), job.attempts) == (None, 1)
    wait_for(lambda: job.info().progress == Progress(5000, 5000, "row 5000"))
