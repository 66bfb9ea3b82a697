"""`delayq health` fails for a wedged worker, and passes for a busy one."""

import os
import signal
import time
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from django_delayq import get_queue
from django_delayq.worker.supervisor.status_file import VARIABLE
from tests.project import troubles
from tests.project.tasks import echo
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_entries, wait_for_result, wait_until_serving

# A sleep of one LEASE, the 2 s that a loop may be late, and time for the supervisor to say so.
LONG_ENOUGH_TO_FAIL = 4


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, configure, _troubles_are_declared):
    configure(LEASE=1)
    monkeypatch.setenv(VARIABLE, os.fspath(tmp_path))
    return tmp_path / f"delayq-{os.geteuid()}"


def health(*arguments):
    output = StringIO()
    try:
        call_command("delayq", "health", *arguments, stdout=output)
    except CommandError as error:
        return str(error)
    return output.getvalue()


def wait_for_health(text, *arguments):
    wait_for(lambda: text in health(*arguments), 40, lambda: health(*arguments))


def assert_stays_healthy(seconds=LONG_ENOUGH_TO_FAIL):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        assert "healthy" in health()
        time.sleep(0.1)


def jamming(path):
    return {"DELAYQ_TEST_JAM": f"django_delayq.worker.{path}"}


def test_the_command_finds_only_live_workers_of_its_project(manage, configure, folder):
    worker = manage("runqueue", "--queues", "default")
    wait_until_serving()
    broken = {"TEMPLATES": [], "DATABASES": {}}  # The admin's checks would fail.

    probe = manage("delayq", "health", **broken)
    assert (probe.wait(), probe.output) == (0, f"Worker {worker.pid} is healthy.\n")
    assert "No worker for the queue mail" in health("--queue", "mail")
    configure(PREFIX="other")
    assert "No worker runs here" in health()
    configure(PREFIX="delayq")

    [file] = folder.iterdir()
    file.unlink()
    wait_for_health("is healthy")

    worker.kill()
    probe = manage("delayq", "health")
    assert probe.wait() == 1
    assert probe.output.startswith("CommandError: No worker runs here")
    assert list(folder.iterdir()) == []


def test_it_passes_for_busy_workers_also_while_they_stop(manage, journal):
    troubles.wait_at_gate.enqueue("never")
    troubles.hold_the_gil.using(queue="mail", timeout=100).enqueue(100)
    troubles.block_the_loop.using(queue="orders").enqueue()
    options = ("--threads", "1", "--grace", "100", "--queues")
    workers = [manage("runqueue", *options, queue) for queue in ("default", "mail", "orders")]
    wait_for_entries(journal, "began", 3)
    assert_stays_healthy()

    workers[0].popen.send_signal(signal.SIGTERM)
    workers[0].wait_for_output("Stopping")
    assert_stays_healthy(3)
    assert health().count(",") == 2


def test_it_passes_while_redis_hangs_or_is_down(manage, own_redis):
    server = own_redis()
    manage("runqueue")
    wait_until_serving()
    # Its timer has the dispatcher ask Redis too.
    echo.using(delay=0.5).enqueue()

    server.process.send_signal(signal.SIGSTOP)
    assert_stays_healthy()

    server.kill()
    manage("runqueue").wait_for_output("Cannot reach Redis")
    assert_stays_healthy(3)
    assert "are healthy" in health()


def test_it_passes_for_a_paused_queue_and_while_a_child_is_recycled(manage, journal, folder):
    get_queue("mail").pause()
    echo.using(queue="mail").enqueue()
    paused = manage("runqueue", "--queues", "mail")
    slow_start = jamming("process.dispatcher.Dispatcher.__init__")
    manage("runqueue", "--queues", "default", "--max-jobs", "2", environment=slow_start)
    wait_until_serving()
    paused.wait_for_output("is paused")

    troubles.open_gate("jam")
    troubles.wait_at_gate.enqueue("never")
    wait_for_entries(journal, "jammed", 1)
    assert_stays_healthy()

    assert paused.stop() == 0
    assert len(list(folder.iterdir())) == 1


def test_it_fails_while_the_supervisor_or_a_busy_child_is_stopped(manage, journal):
    troubles.wait_at_gate.enqueue("never")
    worker = manage("runqueue")
    [began] = wait_for_entries(journal, "began", 1)

    for pid, reason in [
        (began["pid"], f"its process {began['pid']} is stopped"),
        (worker.pid, "its supervisor has been stopped or stuck"),
    ]:
        os.kill(pid, signal.SIGSTOP)
        wait_for_health(f"Worker {worker.pid} is wedged: {reason}")
        os.kill(pid, signal.SIGCONT)
        wait_for_health("is healthy")


def test_it_fails_while_any_loop_is_stuck(manage):
    cases = [
        (
            "default",
            "supervisor.child_process.ChildProcess.enforce_limits",
            "its supervisor has been stopped or stuck",
        ),
        (
            "mail",
            "supervisor.audit_writer.AuditWriter.compare",
            "the thread that renews its leases has been stuck",
        ),
        ("orders", "process.recycling.RecyclingLimits.review", "although it runs no job"),
    ]
    for queue, path, _ in cases:
        manage("runqueue", "--queues", queue, environment=jamming(path))
    for queue, _, _ in cases:
        wait_for_result(echo.using(queue=queue).enqueue())

    troubles.open_gate("jam")
    for queue, _, reason in cases:
        wait_for_health(reason, "--queue", queue)

    troubles.gate_path("jam").unlink()
    wait_for_health("are healthy")


def test_one_worker_whose_gil_no_job_holds_fails_the_machine(manage):
    manage("runqueue", "--queues", "mail")
    wedged = manage("runqueue", "--queues", "default")
    wait_for_result(troubles.leave_a_thread_that_takes_the_gil.enqueue("now"))

    troubles.open_gate("now")

    wait_for_health("although it runs no job")
    assert health().startswith(f"Worker {wedged.pid} is wedged")
    wait_for_health("is healthy", "--queue", "mail")


def test_it_fails_when_a_receiver_the_log_or_the_loop_keeps_a_worker_from_claiming(
    manage, configure
):
    configure(QUEUES={"async": {}})
    troubles.leave_a_callback_that_blocks_the_loop.using(queue="async").enqueue_many(
        [("receiver",)] * 2
    )
    manage("runqueue", "--queues", "async", "--coroutines", "1")
    for queue in ("default", "mail", "orders"):
        echo.using(queue=queue).enqueue_many([()] * 2000)
    stuck_receiver = {"DELAYQ_TEST_SLOW_RECEIVER": "1"}
    manage("runqueue", "-v0", "--queues", "default", environment=stuck_receiver)
    # Children that wait for their receivers to retire end up taking all the room.
    manage("runqueue", "--queues", "mail", "--max-jobs", "1", environment=stuck_receiver)
    reader, writer = os.pipe()
    with open(reader, "rb"), open(writer, "wb") as unread:
        manage("runqueue", "--queues", "orders", output=unread)

        for queue in ("default", "mail", "orders", "async"):
            wait_for_health("has claimed nothing for", "--queue", queue)

    troubles.open_gate("receiver")
    wait_for_health("are healthy")


def test_a_worker_that_cannot_write_its_status_warns_once_and_serves(manage, tmp_path):
    (tmp_path / "file").touch()
    worker = manage("runqueue", environment={VARIABLE: os.fspath(tmp_path / "file")})
    wait_until_serving()

    assert worker.stop() == 0
    assert worker.output.count("Cannot write a status file") == 1
