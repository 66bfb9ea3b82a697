"""A job wakes one idle process. The others stand by, and take what that one does not."""

import threading
import time

import psutil
import pytest

from django_delayq.broker import get_server, wakeups
from tests.broker.looking import BASE
from tests.project.tasks import echo
from tests.project.troubles import open_gate, wait_at_gate
from tests.support.claiming import HandWorker
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_entries, wait_until_serving


@pytest.fixture
def client(redis_server, configure):
    # No routine poll can then hide a missing wake-up.
    configure(IDLE_CHECK=300)
    return redis_server.client


def wait_for_processes(client, count):
    prefix = BASE + wakeups.work_for("")
    wait_for(lambda: len(client.pubsub_channels(prefix + "*")) == count, 60)
    return [each.decode().removeprefix(prefix) for each in client.pubsub_channels(prefix + "*")]


def wake_alone(client, owner, enqueue):
    """Enqueues as Redis does while the others stand by, but with no end of that to fall back on."""
    wait_until_serving()
    time.sleep(0.5)  # until any standby is over
    # Only a list that was empty causes a wake-up.
    client.rpush(BASE + "ready:0", "placeholder")
    result = enqueue()
    client.lrem(BASE + "ready:0", 1, "placeholder")
    client.zadd(BASE + "lanes", {"0": 0})
    assert client.publish(BASE + wakeups.work_for(owner), "") == 1
    return result


def test_a_stream_of_jobs_wakes_few_processes(workers, client):
    workers(1, "--queues", "default", "--processes", "3")
    wait_for_processes(client, 3)

    with client.pubsub() as subscription:
        subscription.subscribe(BASE + "work", BASE + "standby")
        assert subscription.get_message(timeout=30)

        def wakes_nobody_else():
            while subscription.get_message():
                pass
            assert echo.enqueue(1).result(30) == 1
            return subscription.get_message() is None

        wait_for(wakes_nobody_else, 30)


def test_a_job_is_not_left_to_a_process_that_has_frozen(workers, client):
    workers(1, "--queues", "default", "--processes", "2")
    frozen, _ = wait_for_processes(client, 2)
    process = psutil.Process(int(frozen.split(":")[-2]))
    process.suspend()

    def was_sent_to_it_and_ran():
        assert echo.enqueue(1).result(30) == 1
        client.zadd(BASE + "leases", {frozen: time.time() * 1000 + 60_000})
        assert echo.enqueue(2).result(30) == 2
        return subscription.get_message()

    try:
        with client.pubsub() as subscription:
            subscription.subscribe(BASE + wakeups.work_for(frozen))
            assert subscription.get_message(timeout=30)
            wait_for(was_sent_to_it_and_ran, 30)
    finally:
        process.resume()


def test_a_process_that_cannot_take_all_the_jobs_wakes_the_others(workers, client, journal):
    workers(1, "--queues", "default", "--processes", "2", "--threads", "1")
    owner, _ = wait_for_processes(client, 2)

    wake_alone(client, owner, lambda: wait_at_gate.enqueue_many([["end"], ["end"]]))

    assert len(wait_for_entries(journal, "began", 2)) == 2
    open_gate("end")


def test_a_process_that_is_busy_with_another_queue_wakes_the_others(workers, client, journal):
    workers(1, "--queues", "default,mail", "--threads", "1")
    [busy] = wait_for_processes(client, 1)
    wait_at_gate.using(queue="mail").enqueue("end")
    wait_for_entries(journal, "began", 1)
    workers(1, "--queues", "default")

    job = wake_alone(client, busy, lambda: echo.enqueue(1))

    assert job.result(30) == 1
    open_gate("end")


def test_a_process_of_the_first_release_is_woken_for_every_job(client):
    """It knows nothing of a standby, and so would not look for a job that a frozen one has left."""
    worker = HandWorker()
    with client.pubsub() as old, client.pubsub() as new:
        old.subscribe(BASE + "work")
        new.subscribe(BASE + "work", BASE + "standby", BASE + wakeups.work_for(worker.owner))
        assert all(each.get_message(timeout=30) for each in (old, new, new, new))

        for _ in range(5):
            echo.enqueue()
            assert old.get_message(timeout=5)
            worker.run_all()


def test_a_process_stands_by_when_it_subscribes_since_it_may_have_missed_the_word(client):
    stop, heard = threading.Event(), []
    on_wakeup = {"standby": heard.append, "work": lambda queue: stop.set()}

    wakeups.listen(get_server(), ["default"], on_wakeup, stop, 30)

    assert heard == ["default"]
