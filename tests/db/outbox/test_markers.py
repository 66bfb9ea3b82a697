"""An atomic task's marker, where a worker's process adds nothing to see."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from datetime import timedelta
from threading import Event, Thread

import pytest
from django.db import OperationalError, connections, transaction
from django.utils import timezone

from django_delayq import DelayQError
from django_delayq.models import CompletionMarker
from django_delayq.worker.execution.atomic import RolledBack, run_atomically
from tests.broker.looking import listed
from tests.db.helpers import delayq, with_databases
from tests.project.models import Effect
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, dead_letter, store_events

pytestmark = with_databases


def finished():
    job, worker = echo.enqueue(), HandWorker()
    worker.succeed(*worker.claim())
    return job


def test_only_the_old_markers_of_jobs_that_are_over_are_pruned(each_database, redis):
    old, recent = finished(), finished()
    lost = echo.using(delay=60).enqueue()
    store_events()
    with transaction.atomic(each_database):
        in_outbox = echo.using(delay=60, database=each_database).enqueue()
    redis.flush()
    dead, waiting = dead_letter(echo), echo.enqueue()
    markers = CompletionMarker.objects.using(each_database)
    for job in (old, recent, lost, in_outbox, dead, waiting):
        age = timedelta(days=6 if job is recent else 8)
        markers.create(job_id=job.id, created_at=timezone.now() - age)

    assert delayq("prune") == "Pruned 0 records and 1 completion marker.\n"
    assert not markers.filter(pk=old.id).exists()


@pytest.mark.mysql
def test_a_deadlock_that_the_task_swallows_on_mysql_commits_nothing():
    effects = Effect.objects.using("mysql")
    first, second = effects.create().pk, effects.create().pk
    has_first, has_second = Event(), Event()

    def rival():
        with transaction.atomic("mysql"):
            # MySQL rolls back the smaller of the two transactions.
            effects.bulk_create([Effect() for _ in range(50)])
            effects.select_for_update().get(pk=second)
            has_second.set(), has_first.wait()
            effects.select_for_update().get(pk=first)
        connections.close_all()

    def task():
        effects.select_for_update().get(pk=first)
        has_first.set(), has_second.wait()
        with suppress(OperationalError):
            effects.select_for_update().get(pk=second)
        effects.create(label="charge")

    echo.enqueue()
    thread = Thread(target=rival)
    thread.start()
    with pytest.raises(RolledBack):
        copy_context().run(run_atomically, *HandWorker().claim(), "mysql", task)
    thread.join()

    assert not effects.filter(label="charge").exists()


def test_the_marker_of_another_attempt_does_not_pass_for_ones_own(each_database):
    echo.enqueue()
    [job] = HandWorker().claim()
    markers = CompletionMarker.objects.using(each_database)

    def lose_the_marker_to_a_rival():
        markers.all().delete()
        markers.create(job_id=job.id, created_at=timezone.now() + timedelta(seconds=1))

    with pytest.raises(RolledBack):
        copy_context().run(run_atomically, job, each_database, lose_the_marker_to_a_rival)


def test_a_call_from_another_thread_is_refused_while_the_transaction_lasts():
    echo.enqueue()
    [job], context = HandWorker().claim(), copy_context()

    def enqueue_in_a_thread(context):
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(context.run, echo.enqueue).result()

    with pytest.raises(DelayQError, match="another thread"):
        context.run(run_atomically, job, "default", lambda: enqueue_in_a_thread(copy_context()))

    afterwards = enqueue_in_a_thread(context)
    assert listed("ready") == [afterwards]
