"""A job keeps the object that it is about, on every route and through every loss."""

from contextlib import nullcontext

import pytest
from django.db import transaction

from django_delayq.models import JobRecord
from tests.broker.looking import ids, jobs_about
from tests.db.helpers import delayq, relay_all, unsent, with_databases
from tests.project.models import Effect
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, dead_letter, store_events
from tests.support.indexes import mismatches

pytestmark = pytest.mark.django_db(transaction=True)

ORDER, LABEL = Effect(pk=1), "project.effect:1"
TASK = echo.using(about=ORDER)


def recorded():
    store_events()
    return sorted(JobRecord.objects.filter(about=LABEL).values_list("pk", flat=True))


def test_it_reaches_the_index_and_the_record_by_every_route(redis, configure):
    configure(OUTBOX=["default"])
    jobs = []
    for route in (nullcontext, transaction.atomic, unsent, redis.down):
        with route():
            jobs += [TASK.enqueue(), TASK.using(key=len(jobs)).enqueue()]
            jobs += TASK.enqueue_many([(), ()])
            TASK.using(about=None).enqueue(), TASK.using(about=Effect(pk=11)).enqueue()
    relay_all()

    assert sorted(ids(jobs_about(ORDER))) == recorded() == sorted(ids(jobs))


def test_a_job_in_the_outbox_already_names_its_object():
    with unsent():
        job = TASK.enqueue()

    assert LABEL in delayq("show", job.id)


def test_it_stays_through_a_retry_a_death_and_a_replay_and_then_only_in_the_record():
    job, worker = TASK.enqueue(), HandWorker()

    for end_attempt in (worker.retry, worker.bury):
        end_attempt(*worker.claim())
        assert ids(jobs_about(ORDER)) == [job.id]
    job.replay()
    assert ids(jobs_about(ORDER)) == recorded() == [job.id]

    worker.run_all()
    assert (jobs_about(ORDER), recorded()) == ([], [job.id])


@with_databases
def test_it_comes_back_with_a_restore(redis, records_on_each_database):
    jobs = [dead_letter(TASK), TASK.using(delay=60).enqueue()]
    store_events()
    redis.flush()

    delayq("restore")

    assert sorted(ids(jobs_about(ORDER))) == recorded() == sorted(ids(jobs))
    assert mismatches(redis.client) == []
