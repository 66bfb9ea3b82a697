"""A completion marker goes only when nothing can bring its job back."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from django_delayq.models import CompletionMarker
from tests.outbox.helpers import delayq, with_databases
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
