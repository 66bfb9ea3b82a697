from datetime import timedelta

import pytest
from django.utils import timezone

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
    JobRecord.objects.update(state="succeeded", finished_at=timezone.now() - timedelta(days=8))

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
