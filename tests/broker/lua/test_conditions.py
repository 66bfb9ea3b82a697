"""`using(after=, when=)`, as far as Redis alone decides it."""

from itertools import product

import pytest

from django_delayq import CurrentJob, InvalidOption, JobFailed, JobNotFound
from django_delayq.broker import Dependencies
from django_delayq.core.ids import new_token
from tests.broker.looking import commands_run, depths, drain, ids, lasting_keys
from tests.broker.lua.test_dependencies import FAILURES, QUEUES, do_chores_until_killed
from tests.project.tasks import echo, mark_mail
from tests.support.claiming import HandWorker, do_chores


@pytest.fixture(autouse=True)
def _without_records(client, configure):
    configure(AUDIT="off")


ENDS = {
    "succeeded": lambda job, worker, _: worker.succeed(*worker.claim(), "done"),
    "dead": lambda job, worker, _: worker.bury(*worker.claim()),
    "superseded": lambda *_: echo.using(key="k", delay=1000).enqueue(),
    **FAILURES,
}


@pytest.mark.parametrize("moment", ["enqueue", "link", "end"])
@pytest.mark.parametrize(("when", "end"), list(product(["finished", "failed"], ENDS)))
def test_a_job_runs_or_is_cancelled_as_its_when_says(worker, clock, client, when, end, moment):
    """`moment` is the first step that follows the prerequisite's end."""
    first = echo.using(expires=50, key="k").enqueue()
    if moment == "enqueue":
        ENDS[end](first, worker, clock)
    dependent = mark_mail.using(after=first, when=when).enqueue("x")
    if moment == "end":
        do_chores(*QUEUES)
        assert dependent.state == "waiting"
    if moment != "enqueue":
        ENDS[end](first, worker, clock)

    do_chores(*QUEUES)

    started = HandWorker("mail").run_all()
    is_cancelled = (when, end) == ("failed", "succeeded")
    assert ids(started) == ([] if is_cancelled else [dependent.id])
    assert dependent.state == ("cancelled" if is_cancelled else "succeeded")
    first.discard(), echo.by_key("k").cancel()
    do_chores(*QUEUES)
    assert lasting_keys(client) == set()
    assert not client.keys("*:end:*") + client.keys("*:awaited:*")


@pytest.mark.parametrize("when", ["finished", "failed"])
def test_a_job_waits_for_all_and_learns_how_each_ended(declare, worker, clock, when):
    *parts, last = declare(keep_result=0).enqueue_many([()] * 4)
    dependent = mark_mail.using(after=[*parts, last], when=when).enqueue("x")
    parts[2].cancel()
    good, bad, slow = worker.claim(5)
    worker.succeed(good, 7)
    worker.bury(bad)
    for _ in range(72):
        do_chores(*QUEUES)
        clock.advance(3600)
    assert dependent.state == "waiting"

    worker.succeed(slow)
    do_chores(*QUEUES)

    job = CurrentJob(*HandWorker("mail").claim())
    assert job.prerequisites == ids([*parts, last])
    cancelled = f"Its prerequisite {parts[2].id} ended cancelled."
    assert [error and error.message for error in job.errors()] == [None, "boom", cancelled, None]
    with pytest.raises(JobFailed, match=f"{bad.id} did not succeed: ValueError: boom"):
        job.results()


@pytest.mark.parametrize(("when", "state"), [("finished", "ready"), ("failed", "cancelled")])
def test_a_dead_letter_that_is_replayed_in_time_has_not_ended(worker, when, state):
    first, second = echo.enqueue_many([(), ()])
    dependent = echo.using(after=[first, second], when=when).enqueue()
    dies, other = worker.claim(2)
    worker.bury(dies)
    do_chores()
    first.replay()
    worker.succeed(other, 2)
    do_chores()
    assert dependent.state == "waiting"

    worker.succeed(*worker.claim(), 1)
    do_chores()

    assert dependent.state == state
    assert [CurrentJob(job).results() for job in worker.claim()] == [[1, 2]] * (state == "ready")


def test_a_death_releases_only_the_dependents_that_asked_for_that(worker):
    first = echo.enqueue()
    strict = echo.using(after=first).enqueue()
    lenient = echo.using(after=first, when="failed").enqueue_many([()] * 150)
    do_chores()
    worker.bury(*worker.claim())
    do_chores()
    *others, held = drain(worker)
    assert (sorted(ids([*others, held])), strict.state) == (ids(lenient), "waiting")

    first.replay()
    worker.succeed(*worker.claim(), "at last")
    do_chores()

    assert CurrentJob(*worker.claim()).results() == ["at last"]
    assert [error.message for error in CurrentJob(held).errors()] == ["boom"]


@pytest.mark.parametrize(("when", "state"), [("finished", "ready"), ("failed", "cancelled")])
def test_none_of_no_prerequisites_has_failed(when, state):
    dependent = echo.using(after=[], when=when).enqueue()

    do_chores()

    assert dependent.state == state


@pytest.mark.parametrize("step", ["watch", "notify", "mark_notified", "relink"])
@pytest.mark.parametrize("linked", ["before", "after"])
def test_a_worker_that_dies_in_mid_chore_leaves_the_condition_to_another(
    worker, clock, monkeypatch, step, linked
):
    dependent = mark_mail.using(after=echo.enqueue(), when="failed").enqueue("x")
    if linked == "before":
        do_chores(*QUEUES)
    worker.bury(*worker.claim())

    do_chores_until_killed(monkeypatch, step)
    clock.advance(5)
    do_chores(*QUEUES)

    assert ids(HandWorker("mail").run_all()) == [dependent.id]


def test_a_worker_that_is_slow_to_link_does_not_put_off_an_end_that_came_meanwhile(
    worker, clock, monkeypatch
):
    def relink_late(dependencies, *arguments):
        monkeypatch.setattr(Dependencies, "relink", relink)
        clock.advance(6)
        worker.succeed(*worker.claim())
        do_chores("default")
        relink(dependencies, *arguments)

    dependent = mark_mail.using(after=echo.enqueue(), when="finished").enqueue("x")
    relink = Dependencies.relink
    monkeypatch.setattr(Dependencies, "relink", relink_late)

    do_chores("mail")

    assert ids(HandWorker("mail").run_all()) == [dependent.id]


@pytest.mark.real_redis
def test_a_job_with_many_prerequisites_does_not_read_them_all_at_each_end(worker, client):
    total = mark_mail.using(after=echo.enqueue_many([()] * 300), when="finished").enqueue("x")
    do_chores(*QUEUES)
    client.config_resetstat()

    for job in drain(worker):
        worker.succeed(job)
        do_chores(*QUEUES)

    assert total.state == "ready"
    # Reading all at each end would take 90,000.
    assert commands_run(client)["sadd"] < 10_000


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"when": "failed"}, InvalidOption, "but no after was given"),
        ({"when": "succeeded"}, InvalidOption, "but no after was given"),
        ({"when": "finshed", "after": []}, InvalidOption, "Did you mean 'finished'"),
        ({"when": 60, "after": []}, InvalidOption, "For a time, pass at= or delay="),
        ({"when": "failed", "after": f"mail.{new_token()}"}, JobNotFound, "no such job"),
    ],
)
def test_a_when_that_cannot_work_is_an_error_at_the_call(options, error, message):
    with pytest.raises(error, match=message):
        echo.using(**options).enqueue()
    assert depths() == {}


def test_a_job_that_another_worker_links_to_a_replay_meanwhile_stays_linked(worker, monkeypatch):
    first = echo.enqueue()
    dependent = mark_mail.using(after=first, when="finished").enqueue("x")
    do_chores(*QUEUES)
    worker.bury(*worker.claim())
    mark_notified = Dependencies.mark_notified

    def after_a_replay(self, dependents):
        monkeypatch.setattr(Dependencies, "mark_notified", mark_notified)
        first.replay()
        do_chores("mail")
        mark_notified(self, dependents)

    monkeypatch.setattr(Dependencies, "mark_notified", after_a_replay)
    do_chores("default")
    do_chores(*QUEUES)
    assert (first.state, dependent.state) == ("ready", "waiting")

    worker.succeed(*worker.claim())
    do_chores(*QUEUES)

    assert ids(HandWorker("mail").run_all()) == [dependent.id]
