"""Redis serves nobody during a script, so none may do work in proportion to the queue."""

import pytest

from django_delayq import get_queue
from django_delayq.broker import Client
from django_delayq.worker.execution import outcomes
from tests.broker.looking import commands_run, depths, drain, ids
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, first_events

MOST_COMMANDS = 3000


@pytest.fixture
def costs(client, monkeypatch):
    """The number of commands that each script has run."""
    run, costs = Client.run, []

    def counted(*arguments):
        client.config_resetstat()
        reply = run(*arguments)
        costs.append(sum(commands_run(client).values()))
        return reply

    monkeypatch.setattr(Client, "run", counted)
    return costs


@pytest.mark.real_redis
def test_20000_jobs_due_in_one_millisecond_each_start_once_in_small_steps(clock, costs):
    jobs = echo.using(delay=1).enqueue_many([()] * 20_000)
    clock.advance(1)
    assert depths() == {"ready": 20_000}
    assert next(get_queue().jobs("ready")) == jobs[0]

    workers, claimed = [HandWorker() for _ in range(3)], []
    while batch := [job for worker in workers for job in worker.claim(20_000)]:
        claimed += batch

    assert ids(claimed) == ids(jobs)
    assert max(costs) < MOST_COMMANDS


@pytest.mark.real_redis
def test_a_long_run_of_cancelled_jobs_is_passed_in_small_steps(worker, request):
    *cancelled, last = echo.enqueue_many([()] * 3500)
    for job in cancelled:
        job.cancel()
    costs = request.getfixturevalue("costs")

    assert depths() == {"ready": 1}
    assert list(get_queue().jobs("ready")) == [last]
    while not (exchanged := worker.claims.exchange(1)).jobs:
        assert exchanged.wait == 0

    assert ids(exchanged.jobs) == [last.id]
    assert max(costs) < MOST_COMMANDS


def test_large_jobs_and_their_events_come_a_few_at_a_time(worker):
    echo.enqueue_many([("a" * 500_000,)] * 30)

    first = worker.claim(100)

    assert len(first) <= 5
    assert len(first + drain(worker)) == 30
    assert len(first_events()) <= 20


def test_so_do_large_jobs_that_are_few_enough_for_the_short_exchange(clock, worker):
    for _ in range(2):  # Only the general code answers a process's first exchanges.
        worker.claim()
    echo.enqueue_many([("a" * 500_000,)] * 16)

    assert len(worker.claim(100)) == 1


def test_large_jobs_are_settled_a_few_at_a_time(worker):
    echo.enqueue_many([("a" * 100_000,)] * 12)
    for job in drain(worker):
        worker.claims.settle(outcomes.succeeded(job, None))

    sizes = []
    while worker.claims.has_settlements:
        sizes.append(len(worker.claims.exchange(0).settled))

    assert sizes == [3, 3, 3, 3]
    assert depths() == {}


def test_large_jobs_are_claimed_no_faster_than_they_are_settled(worker):
    echo.enqueue_many([("a" * 100_000,)] * 60)

    held = []
    for _ in range(12):
        # Such a job takes no thread and no slot, so nothing else holds the claims back.
        for job in worker.claim(8):
            worker.claims.settle(outcomes.unknown_task(job))
        held.append(depths()["running"])

    assert max(held) == held[0]
