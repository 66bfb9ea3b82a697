import os
import signal

import pytest
from django.db import connections, transaction

from django_delayq import get_queue
from django_delayq.models import JobRecord
from tests.project.flow import alone_at_gate
from tests.project.tasks import mark
from tests.project.troubles import await_gate, block_in_c, open_gate, wait_at_gate
from tests.support.waiting import wait_for
from tests.support.workers import is_running
from tests.worker.helpers import history, wait_for_entries, wait_for_result, wait_until_serving


@pytest.mark.quick
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_lets_short_jobs_finish_and_returns_long_ones_uncharged(
    manage, burst, journal, number
):
    short = [wait_at_gate.enqueue("short"), await_gate.enqueue("short")]
    long = [wait_at_gate.enqueue("long"), await_gate.enqueue("long")]
    worker = manage("runqueue", "--grace", "3")
    child = wait_for_entries(journal, "began", 4)[0]["pid"]

    # A service manager signals every process of the service, children included.
    os.kill(child, number)
    worker.signal_group(number)
    worker.wait_for_output("Stopping")
    open_gate("short")

    assert worker.wait() == 0
    assert "Traceback" not in worker.output
    assert [job.state for job in short + long] == ["succeeded"] * 2 + ["ready"] * 2
    assert len(journal.entries("cleaned up")) == 4
    assert history(JobRecord.objects.get(pk=long[0].id))[-1] == ("interrupted", 1)
    open_gate("long")
    burst()
    assert [job.state for job in long] == ["succeeded"] * 2


def test_a_job_that_cannot_be_interrupted_is_returned_too(manage, journal):
    job = block_in_c.enqueue()
    worker = manage("runqueue", "--grace", "0")
    [began] = wait_for_entries(journal, "began", 1)

    assert worker.stop() == 0

    assert job.state == "ready"
    assert not is_running(began["pid"])


@pytest.mark.parametrize("task", [wait_at_gate, block_in_c])
def test_a_job_that_a_restart_interrupts_goes_behind_those_that_waited(manage, journal, task):
    task.enqueue("never ends")
    following = mark.enqueue("following")
    worker = manage("runqueue", "--threads", "1", "--grace", "0")
    wait_for_entries(journal, "began", 1)
    assert worker.stop() == 0

    manage("runqueue", "--threads", "1")

    wait_for_entries(journal, "began", 2)
    assert following.state == "succeeded"


def test_one_restart_keeps_the_order_of_jobs_that_share_a_limit(manage, journal, configure):
    configure(IMPORTS=["tests.project.flow"])
    alone_at_gate.enqueue_many([("first",), ("second",)])

    for count in 1, 2, 3:
        worker = manage("runqueue", "--grace", "0")
        began = wait_for_entries(journal, "began", count)
        assert worker.stop() == 0

    assert [entry["label"] for entry in began] == ["first", "first", "second"]


def test_a_second_ctrl_c_does_not_wait_for_the_grace(manage, journal):
    job = wait_at_gate.enqueue("never opens")
    worker = manage("runqueue", "--grace", "3600")
    wait_for_entries(journal, "began", 1)
    worker.signal_group(signal.SIGINT)
    worker.wait_for_output("Stopping")

    worker.signal_group(signal.SIGINT)

    assert worker.wait() == 0
    assert job.state == "ready"


def test_a_stop_in_a_backlog_loses_nothing_and_repeats_nothing(manage, burst, configure, journal):
    configure(AUDIT="off")
    mark.enqueue_many((n,) for n in range(20_000))
    worker = manage("runqueue", "-v0")
    wait_for(journal.path.exists, 30)

    assert worker.stop() == 0

    assert get_queue().stats().running == 0
    burst("-v0")
    assert sorted(journal.labels()) == list(range(20_000))


def test_a_stop_during_start_up_is_clean(manage):
    worker = manage("runqueue", "--processes", "2")
    worker.wait_for_output("queues")

    assert worker.stop() == 0
    assert "Traceback" not in worker.output


def test_a_child_that_is_told_to_stop_is_replaced(manage, journal):
    manage("runqueue")
    wait_for_result(mark.enqueue("first"))
    child = journal.entries()[0]["pid"]

    os.kill(child, signal.SIGTERM)

    wait_for(lambda: not is_running(child))
    wait_until_serving()


def test_an_idle_worker_stops_without_waiting_for_a_redis_that_is_down(manage, own_redis):
    server = own_redis()
    worker = manage("runqueue", "--grace", "3600")
    wait_until_serving()
    server.kill()
    worker.wait_for_output("Cannot serve the queue")

    assert worker.stop() == 0


@pytest.mark.quick
def test_a_hang_up_is_a_graceful_stop(manage, journal):
    job = wait_at_gate.enqueue("gate")
    worker = manage("runqueue")
    wait_for_entries(journal, "began", 1)

    worker.signal_group(signal.SIGHUP)
    worker.wait_for_output("Stopping")
    open_gate("gate")

    assert worker.wait() == 0
    assert job.state == "succeeded"


def test_a_burst_that_waits_for_the_database_can_be_stopped(manage, journal, records_on_postgres):
    mark.enqueue("ran")
    with transaction.atomic("postgres"):
        connections["postgres"].cursor().execute("LOCK django_delayq_jobrecord")
        worker = manage("runqueue", "--burst")
        child = wait_for_entries(journal, "ran", 1)[0]["pid"]
        wait_for(lambda: not is_running(child))

        assert worker.stop() == 0

    assert "Audit events stay in Redis" in worker.output
