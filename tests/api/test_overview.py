from dataclasses import FrozenInstanceError

import pytest
from asgiref.sync import async_to_sync
from django.utils import timezone

from django_delayq import aget_queues, aget_workers, get_queue, get_queues, get_workers
from tests.admin.scenery import heartbeat
from tests.project.tasks import echo, mark_mail
from tests.support.claiming import HandWorker, store_events

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.usefixtures("redis_server")]


def test_each_queue_is_listed_with_its_depths_and_its_live_workers():
    mark_mail.using(delay=60).enqueue("a")
    get_queue("mail").pause()
    heartbeat("alive:1", ["mail"])
    heartbeat("silent:2", ["mail"], lease=0)

    queues = {queue.name: queue for queue in get_queues()}

    assert list(queues) == sorted(queues)
    assert (queues["mail"].stats.scheduled, queues["mail"].stats.paused) == (1, True)
    assert (queues["mail"].workers, queues["default"].workers) == (1, 0)
    assert async_to_sync(aget_queues)() == list(queues.values())
    with pytest.raises(FrozenInstanceError):
        queues["mail"].workers = 2


def test_a_queue_that_is_no_longer_declared_is_listed_while_it_holds_jobs(configure):
    configure(QUEUES={"former": {}})
    job = echo.using(queue="former").enqueue()
    store_events("former")
    configure(QUEUES={})

    assert [queue.name for queue in get_queues() if not queue.is_declared] == ["former"]
    job.cancel()
    assert all(queue.is_declared for queue in get_queues())


def test_each_worker_is_listed_once_with_the_jobs_that_it_runs():
    assert get_workers() == []
    job, process = echo.enqueue(), HandWorker()
    process.claim()
    heartbeat("busy:1", ["default", "mail"], owners=(process.owner,))
    heartbeat("silent:2", lease=0, stall="Its event loop is blocked.")

    silent, busy = get_workers()

    assert (busy.name, busy.is_alive, busy.job_ids, busy.stall) == ("busy:1", True, (job.id,), None)
    assert busy.queues == ("default", "mail")
    assert busy.started_at <= busy.last_seen_at <= timezone.now()
    assert (silent.is_alive, silent.stall) == (False, "Its event loop is blocked.")
    assert async_to_sync(aget_workers)() == [silent, busy]
