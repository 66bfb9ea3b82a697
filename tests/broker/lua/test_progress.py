"""What becomes of a task's reports of its progress."""

import threading
import time
from decimal import Decimal

import pytest

from django_delayq import CurrentJob, InvalidOption
from django_delayq.broker import QueueStore
from django_delayq.core.job import Progress
from django_delayq.engine import progress
from django_delayq.worker.execution import outcomes
from tests.broker.looking import BASE, lasting_keys
from tests.db.helpers import Mishaps
from tests.project.tasks import echo
from tests.support.claiming import HandWorker
from tests.support.waiting import wait_for


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(progress, "_PAUSE", 0.02)
    yield
    progress.flush(10)


@pytest.fixture
def job(client):
    return echo.enqueue("payload")


@pytest.fixture
def running(job, worker):
    return worker.claim()[0]


def report(attempt, *arguments):
    CurrentJob(attempt).progress(*arguments)
    progress.flush(10)


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ((3, 10), Progress(3, 10, "")),
        ((0.5, None, None), Progress(0.5, None, "")),
        ((Decimal("1.5"), 10**30, 7), Progress(1.5, 10**30, "7")),
        ((11, 10, '订单 "a"\n\x00\ud800'), Progress(11, 10, '订单 "a"\n\ufffd\ufffd')),
    ],
)
def test_a_report_shows_and_leaves_the_job_as_it_was(job, running, worker, given, shown):
    report(running, *given)

    assert job.info().progress == shown
    assert worker.retry(running) == "scheduled"
    assert worker.claim()[0].payload == running.payload


def test_a_long_note_is_cut(job, running):
    report(running, 1, 2, "x" * 10_000)

    assert len(job.info().progress.note) <= 200


@pytest.mark.parametrize(
    "value",
    [-1, "3", [1], float("nan"), float("inf"), 10**400, Decimal("sNaN")],
    ids=lambda value: repr(value)[:9],
)
def test_what_is_no_amount_is_refused_by_name(running, value):
    with pytest.raises(InvalidOption, match="a number of 0 or more as done"):
        CurrentJob(running).progress(value, 10)
    with pytest.raises(InvalidOption, match="a number of 0 or more as total"):
        CurrentJob(running).progress(1, value)


def test_a_flood_of_reports_is_one_write_per_pause_and_the_last_arrives(job, running, monkeypatch):
    writes, write = [], QueueStore.save_progress
    monkeypatch.setattr(QueueStore, "save_progress", lambda *call: writes.append(write(*call)))
    began = time.monotonic()

    for done in range(20_001):
        CurrentJob(running).progress(done, 20_000)

    wait_for(lambda: job.info().progress == Progress(20_000, 20_000))
    assert len(writes) <= 1 + (time.monotonic() - began) / progress._PAUSE


def test_the_last_report_may_follow_the_end_and_keeps_the_result_and_its_expiry(
    client, job, running, worker
):
    worker.succeed(running, "result")

    report(running, 2, 2)

    assert (job.info().progress, job.result()) == (Progress(2, 2), "result")
    assert client.ttl(f"{BASE}finished:{running.token}") > 0


def test_a_report_does_not_bring_a_forgotten_job_back(client, declare, worker):
    declare(keep_result=0).enqueue()
    [running] = worker.run_all()

    report(running, 2, 2)

    assert (lasting_keys(client), client.keys("*finished*")) == (set(), [])


def test_a_dead_letter_shows_how_far_it_came_until_it_is_replayed(job, running, worker):
    report(running, 1, 2)
    worker.bury(running)
    assert job.info().progress == Progress(1, 2)

    job.replay()
    assert job.info().progress is None


def test_a_lost_attempt_that_goes_on_reporting_does_not_hide_the_next(job, running, worker):
    report(running, 1, 10)
    worker.settle(outcomes.lost(running, "It went silent."))
    [second] = worker.claim()
    assert job.info().progress is None

    CurrentJob(second).progress(2, 10)
    report(running, 9, 10)
    assert job.info().progress == Progress(2, 10)

    worker.succeed(second)
    report(running, 10, 10)
    assert job.info().progress == Progress(2, 10)


def test_an_attempt_that_redis_has_lost_does_not_report_for_one_with_its_number(
    client, job, worker
):
    go_back = Mishaps(client).snapshot()
    [forgotten] = HandWorker().claim()
    go_back()
    [running] = worker.claim()
    assert running.attempts == forgotten.attempts

    report(forgotten, 9, 10)

    assert job.info().progress is None


@pytest.mark.real_redis
def test_a_report_made_while_redis_is_down_arrives_once_it_is_back(client, job, running):
    with Mishaps(client).down():
        report(running, 1, 2)
        assert job.info().progress is None

    wait_for(lambda: job.info().progress == Progress(1, 2))


def test_reports_go_on_after_an_unforeseen_error(job, running, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(QueueStore, "save_progress", lambda *_: 1 / 0)
        report(running, 1, 2)

    report(running, 2, 2)

    assert job.info().progress == Progress(2, 2)


def test_a_process_that_is_out_of_threads_loses_that_report_only(job, running, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(progress, "_senders", {})
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        report(running, 1, 2)

    report(running, 2, 2)

    assert job.info().progress == Progress(2, 2)
