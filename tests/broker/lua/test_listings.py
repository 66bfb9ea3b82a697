from itertools import islice

import pytest

from django_delayq import State, get_queue
from django_delayq.broker import Listing, get_server, jobs_of
from tests.broker.looking import commands_run, depths, drain, ids, listed
from tests.project.tasks import echo, mark_mail
from tests.support.claiming import dead_letter

SEVERAL_PAGES = 250


def fill(state, worker):
    jobs = echo.using(delay=60 if state == "scheduled" else 0).enqueue_many([()] * SEVERAL_PAGES)
    if state in ("running", "dead"):
        claimed = drain(worker)
        for job in claimed if state == "dead" else []:
            worker.bury(job)
    return jobs


def test_depths_and_listings_are_exact_for_each_state_and_queue(worker):
    dead = dead_letter(echo)
    running, ready, cancelled = echo.enqueue_many([()] * 3)
    worker.claim()
    cancelled.cancel()
    later, sooner = echo.using(delay=90, priority=5).enqueue(), echo.using(delay=60).enqueue()
    mark_mail.enqueue(1)

    assert depths() == {"scheduled": 2, "ready": 1, "running": 1, "dead": 1}
    assert depths("mail") == {"ready": 1}
    states = ["scheduled", "waiting", "ready", "running", "dead"]
    assert list(map(listed, states)) == [[sooner, later], [], [ready], [running], [dead]]


def test_a_search_finds_a_key_as_it_was_written():
    _, job = (echo.using(key=key).enqueue() for key in ("other", '订单/"7"'))

    entries = Listing(get_server(), "default", needles=["订单"]).in_state(State.READY)

    assert [(found.id, found.key) for found in jobs_of(entries)] == [(job.id, '订单/"7"')]


def test_lag_is_the_wait_of_the_oldest_job_that_is_still_due(clock):
    immediate, timer = echo.enqueue(), echo.using(delay=2).enqueue()
    clock.advance(3)
    newest = echo.enqueue()
    clock.advance(4)

    lags = []
    for job in (immediate, timer, newest):
        lags.append(get_queue().stats().lag)
        job.cancel()

    assert [*lags, get_queue().stats().lag] == [7, 5, 4, 0]


@pytest.mark.real_redis
@pytest.mark.parametrize("state", ["scheduled", "ready", "running", "dead"])
def test_a_listing_is_whole_and_fetched_only_as_it_is_read(worker, client, state):
    jobs = fill(state, worker)
    client.config_resetstat()

    listing = get_queue().jobs(state)
    assert "evalsha" not in commands_run(client)
    assert next(listing) == jobs[0]
    assert commands_run(client)["hget"] < SEVERAL_PAGES / 2

    assert list(listing) == jobs[1:]


@pytest.mark.parametrize("state", ["scheduled", "ready", "dead"])
def test_removing_each_job_as_it_is_listed_skips_none(worker, state):
    jobs = fill(state, worker)

    removed = [job for job in get_queue().jobs(state) if job.cancel() or job.discard()]

    assert (removed, depths()) == (jobs, {})


@pytest.mark.parametrize(("state", "delay"), [("scheduled", 3600), ("ready", 0)])
def test_moving_each_job_as_it_is_listed_comes_to_an_end(worker, state, delay):
    jobs = fill(state, worker)

    listing = islice(get_queue().jobs(state), SEVERAL_PAGES + 1)
    moved = [job for job in listing if job.reschedule(delay=delay)]

    assert moved == jobs


def test_claims_during_a_listing_hide_no_job_that_still_waits(worker):
    jobs = fill("ready", worker)
    listing = get_queue().jobs("ready")
    seen = list(islice(listing, 100))

    worker.claim(60)
    worker.claim(60)

    assert seen + list(listing) == jobs[:100] + jobs[120:]


def test_ready_jobs_are_listed_in_the_order_in_which_they_will_start(worker, clock):
    for turn in range(30):
        echo.using(priority=turn % 3, delay=turn % 4).enqueue()
        clock.advance(turn % 2)

    assert ids(listed("ready")) == ids(drain(worker)) != []
