"""Redis knows how many jobs of each task wait to run again after a failure."""

import pytest

from django_delayq.broker import get_store
from django_delayq.core.job import EventKind, Settlement
from tests.broker.looking import BASE
from tests.project.tasks import echo

CATEGORY = f"{echo.name} ValueError"


def retries():
    return get_store("default").retries()


def test_failed_jobs_count_until_they_are_due_and_other_timers_do_not(worker, clock):
    echo.using(delay=600).enqueue()
    echo.enqueue_many([()] * 3)
    first, second, third = worker.claim(3)
    worker.retry(first, delay=60)
    worker.retry(second, delay=7200)
    worker.settle(Settlement(third, EventKind.POSTPONED, delay=600))
    assert retries() == {CATEGORY: 2}

    clock.advance(61)
    assert retries() == {CATEGORY: 1}


@pytest.mark.parametrize(
    ("change", "left"),
    [
        (lambda job: job.cancel(), {}),
        (lambda job: job.reschedule(delay=0), {}),
        (lambda job: job.reschedule(delay=7200), {CATEGORY: 1}),
    ],
    ids=["cancel", "run now", "put off"],
)
def test_the_count_follows_a_change_to_the_retry(worker, change, left):
    echo.using(delay=600).enqueue()
    job = echo.enqueue()
    worker.retry(*worker.claim(), delay=600)

    change(job)

    assert retries() == left


def test_a_job_that_has_run_since_its_failure_and_asked_to_wait_is_no_retry(worker):
    echo.enqueue()
    worker.retry(*worker.claim())

    worker.settle(Settlement(*worker.claim(), EventKind.POSTPONED, delay=600))

    assert retries() == {}


@pytest.mark.parametrize(("cancelled", "left"), [(2, {CATEGORY: 1}), (3, {})])
def test_entries_that_the_first_release_left_behind_do_not_count(worker, client, cancelled, left):
    echo.using(delay=600).enqueue()
    jobs = echo.enqueue_many([()] * 3)
    for job, delay in zip(worker.claim(3), (600, 700, 800), strict=True):
        worker.retry(job, delay=delay)
    index = f"{BASE}retries:{echo.name}"
    entries = dict(client.zrange(index, 0, -1, withscores=True))

    for job in jobs[:cancelled]:
        job.cancel()
    client.zadd(index, entries)

    assert retries() == left


def test_the_index_lasts_as_long_as_its_latest_retry(worker, client):
    echo.enqueue_many([()] * 2)
    for job, delay in zip(worker.claim(2), (7200, 60), strict=True):
        worker.retry(job, delay=delay)

    assert 7000 < client.ttl(f"{BASE}retries:{echo.name}") <= 7201
