"""Whatever keeps a worker from claiming is in its log, and on the list that the admin shows."""

import os
import signal

from django.core.management import CommandError, call_command

from django_delayq.broker import WorkerRegistry, get_server
from django_delayq.engine.obstacles import Obstacle, worker_obstacle
from django_delayq.worker.supervisor.status_file import VARIABLE
from tests.project import troubles
from tests.project.tasks import echo
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_result


def stall(queue):
    return "".join(worker.stall for worker in WorkerRegistry(get_server(), queue).workers())


def test_each_cause_is_logged_and_shown_while_it_lasts(manage, configure, redis_server):
    configure(LEASE=1, QUEUES={"async": {}, "refused": {}})
    check = "django_delayq.worker.supervisor.child_process.ChildProcess.enforce_limits"
    jam = {"DELAYQ_TEST_JAM": check}
    cases = {
        "default": ("job signal is slow or stuck", {"DELAYQ_TEST_SLOW_RECEIVER": "1"}),
        "mail": ("supervisor is stopped or stuck", jam),
        "async": ("its event loop is blocked", {}),
        "refused": ("Redis does not serve the queue refused", {}),
    }
    workers = {
        queue: manage("runqueue", "-v0", "--coroutines=1", "--queues", queue, environment=variables)
        for queue, (_, variables) in cases.items()
    }
    wait_for_result(echo.using(queue="mail").enqueue())

    echo.enqueue_many([()] * 2000)
    troubles.open_gate("jam")
    blocker = troubles.leave_a_callback_that_blocks_the_loop.using(queue="async")
    blocker.enqueue_many([("receiver",)] * 2)
    # Only a claim reads this key.
    redis_server.client.set("delayq:{refused}:lanes", "of another type")
    redis_server.client.publish("delayq:{refused}:work", "")

    for queue, (cause, _) in cases.items():
        workers[queue].wait_for_output(cause)
        wait_for(lambda queue=queue, cause=cause: cause in stall(queue), 30)

    troubles.open_gate("receiver")
    troubles.gate_path("jam").unlink()
    redis_server.client.delete("delayq:{refused}:lanes")
    wait_for(lambda: not any(map(stall, cases)), 30)


def test_a_stall_of_one_queue_does_not_count_against_the_worker_s_other_queue(
    manage, configure, redis_server
):
    def obstacle(queue):
        return worker_obstacle(WorkerRegistry(get_server(), queue).workers())

    configure(LEASE=1)
    manage("runqueue", "--queues=default,mail")
    wait_for_result(echo.using(queue="mail").enqueue())
    # Only a claim reads this key.
    redis_server.client.set("delayq:{mail}:lanes", "of another type")
    redis_server.client.publish("delayq:{mail}:work", "")

    wait_for(lambda: obstacle("mail") is Obstacle.STALLED and stall("default"), 30)

    assert obstacle("default") is None


def test_a_worker_whose_processes_no_longer_start_says_so_and_is_not_healthy(
    manage, configure, package, tmp_path, monkeypatch
):
    configure(LEASE=1)
    monkeypatch.setenv(VARIABLE, os.fspath(tmp_path))
    (package / "jobs.py").touch()
    configure(IMPORTS=["bakery.jobs"])
    path = os.pathsep.join([os.fspath(tmp_path), os.environ.get("PYTHONPATH", "")])
    manage("runqueue", "--queues=default", "--max-jobs=2", environment={"PYTHONPATH": path})
    wait_for_result(echo.enqueue())

    (package / "jobs.py").write_text("raise RuntimeError('half deployed')")
    echo.enqueue()

    wait_for(lambda: "while starting" in stall("default"), 30)

    def fails():
        try:
            call_command("delayq", "health")
        except CommandError as error:
            return "unable to start a process" in str(error)

    wait_for(fails, 40)


def test_a_worker_is_held_up_only_once_none_of_its_processes_can_claim(manage):
    def workers():
        return WorkerRegistry(get_server(), "default").workers()

    manage("runqueue", "--queues=default", "--processes=2")
    wait_for(lambda: workers() and len(workers()[0].owners) == 2)
    first, second = (int(owner.split(":")[-2]) for owner in workers()[0].owners)
    try:
        os.kill(first, signal.SIGSTOP)
        wait_for_result(echo.enqueue())
        wait_for(lambda: stall("default") and worker_obstacle(workers()) is None, 30)

        os.kill(second, signal.SIGSTOP)
        wait_for(lambda: worker_obstacle(workers()) is Obstacle.STALLED, 30)
    finally:
        os.kill(first, signal.SIGCONT)
        os.kill(second, signal.SIGCONT)
