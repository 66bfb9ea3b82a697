"""Brings the rig to one size."""

import multiprocessing
import time
from contextlib import contextmanager
from typing import NamedTuple

from django.conf import settings
from django.db import connections
from django.test import override_settings

from django_delayq import get_queue
from django_delayq.core import registry
from django_delayq.db.audit import writer
from django_delayq.models import JobRecord
from tests.project.models import Effect
from tests.support.claiming import HandWorker, first_events
from tests.support.waiting import wait_for
from tests.tools.benchmarks.pages import live_jobs, past_jobs, shop


class Size(NamedTuple):
    timers: int
    dead: int
    records: int
    ready: int
    waiting: int
    pending: int

    @classmethod
    def of(cls, timers):
        return cls(timers, timers // 5, timers, timers // 10, timers // 50, timers // 100)


@contextmanager
def filled(rig, size):
    """Gives the id of a dead letter that is both in Redis and in the records."""
    with rig.fresh(database="postgres"), rig.fresh():
        # A child must not share them.
        connections.close_all()
        recorder = multiprocessing.get_context("fork").Process(
            target=past_jobs.add_records, args=(size.records, round(time.time() * 1000))
        )
        recorder.start()
        try:
            live_jobs.add_dead_letters(rig.redis.client, size.dead - 1)
            live_jobs.add_timers(rig.redis.client, size.timers)
            recorder.join()
        finally:
            recorder.kill()
        assert recorder.exitcode == 0
        with _auditing():
            job_id = _add_recorded_dead_letter()
        live_jobs.add_backlog(size.ready, size.waiting, size.pending)
        live_jobs.add_workers()
        _check(size)
        wait_for(lambda: not rig.redis.client.info("persistence")["aof_rewrite_in_progress"], 300)
        with _auditing():
            yield job_id


def depth(state):
    return sum(getattr(get_queue(name).stats(), state) for name in registry.queue_names())


def _auditing():
    return override_settings(DELAYQ=settings.DELAYQ | {"AUDIT": "all"})


def _add_recorded_dead_letter():
    order = Effect.objects.create(pk=shop.FIRST_ORDER, label="order")
    job = shop.send_webhook.using(about=order).enqueue(order.pk, shop.details(order.pk))
    worker = HandWorker(shop.send_webhook.queue)
    for _ in range(4):
        worker.retry(*worker.claim())
    worker.bury(*worker.claim())
    events = first_events(shop.send_webhook.queue)
    for routers in past_jobs.ROUTERS.values():
        with override_settings(DATABASE_ROUTERS=routers):
            writer.store(events)
    return job.id


def _check(size):
    assert (depth("scheduled"), depth("dead")) == (size.timers, size.dead)
    assert (depth("ready") + depth("running"), depth("waiting")) == (size.ready, size.waiting)
    for alias in connections:
        assert JobRecord.objects.using(alias).count() == size.records + 1
