from datetime import timedelta

import pytest
from django.db.models.signals import post_delete
from django.utils import timezone

from django_delayq.db import tables
from django_delayq.db.audit import retention
from django_delayq.db.audit.retention import prune_in_batches
from django_delayq.models import JobEvent, JobRecord
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, dead_letter, store_events

pytestmark = [
    pytest.mark.django_db(transaction=True),
    pytest.mark.usefixtures("redis_server", "records_on_each_database"),
]


def states_left_after(days):
    finished = JobRecord.objects.exclude(finished_at=None)
    finished.update(finished_at=timezone.now() - timedelta(days=days))
    list(prune_in_batches())
    return set(JobRecord.objects.values_list("state", flat=True))


def expire_all():
    JobRecord.objects.update(state="succeeded", finished_at=timezone.now() - timedelta(days=8))


@pytest.fixture
def one_of_each():
    worker = HandWorker()
    echo.enqueue(), worker.succeed(*worker.claim())
    dead_letter(echo), dead_letter(echo).discard()
    echo.enqueue().cancel(), echo.using(delay=60).enqueue()
    store_events()


def test_finished_records_go_after_their_states_period_and_others_stay(one_of_each):
    assert len(states_left_after(6.9)) == 5
    assert states_left_after(7.1) == {"scheduled", "dead", "discarded"}
    assert states_left_after(10_000) == {"scheduled", "dead"}
    assert JobEvent.objects.count() == 4


def test_the_settings_can_shorten_or_lift_a_period(one_of_each, configure):
    configure(RETENTION={"discarded": timedelta(hours=1), "succeeded": None})

    assert states_left_after(8) == {"scheduled", "dead", "succeeded"}


def test_pruning_can_stop_after_a_batch_and_go_on_later():
    echo.enqueue_many([()] * 700)
    store_events()
    expire_all()

    deleted = next(prune_in_batches())

    assert 0 < JobRecord.objects.count() == 700 - deleted
    assert deleted + sum(prune_in_batches()) == 700
    assert not JobEvent.objects.exists()


def test_a_prerequisites_record_stays_until_its_dependent_has_finished():
    worker, first = HandWorker(), echo.enqueue()
    dependent = echo.using(after=first, delay=3600).enqueue()
    worker.succeed(*worker.claim())
    echo.enqueue(), worker.succeed(*worker.claim())
    store_events()

    states_left_after(8)
    assert set(JobRecord.objects.values_list("pk", flat=True)) == {first.id, dependent.id}

    dependent.cancel()
    store_events()
    assert states_left_after(8) == set()


def test_records_that_must_stay_hide_no_others_of_the_same_instant(monkeypatch):
    monkeypatch.setattr(retention, "_BATCH", 2)
    jobs = echo.enqueue_many([()] * 9)
    store_events()
    expire_all()
    dependent = echo.using(after=jobs[:3]).enqueue()
    store_events()

    assert sum(prune_in_batches()) == 6
    left = set(JobRecord.objects.values_list("pk", flat=True))
    assert left == {job.id for job in (*jobs[:3], dependent)}


def test_pruning_leaves_no_row_that_refers_to_a_record():
    job = echo.using(after=echo.enqueue()).enqueue()
    store_events()
    tables.LostJob.objects.create(record_id=job.id, version=1, is_urgent=False)
    referring = {
        field.related_model
        for field in JobRecord._meta.get_fields(include_hidden=True)
        if field.is_relation
    }
    assert all(model.objects.exists() for model in referring)
    assert not retention._project_reacts_to_deletion()
    expire_all()

    assert sum(prune_in_batches()) == 2
    assert not any(model.objects.exists() for model in referring)


def test_a_projects_receiver_hears_of_each_pruned_record():
    job, heard = echo.enqueue(), []
    store_events()
    expire_all()

    def note(instance, **named):
        heard.append(instance.pk)

    post_delete.connect(note, JobRecord)
    try:
        list(prune_in_batches())
    finally:
        post_delete.disconnect(note, JobRecord)

    assert heard == [job.id]
    assert not JobEvent.objects.exists()
