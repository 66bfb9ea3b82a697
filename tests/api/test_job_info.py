"""A job's arguments and error, for callers and for signal receivers."""

import pickle
from dataclasses import asdict
from decimal import Decimal

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction

from django_delayq import (
    JobFailed,
    Retry,
    RetryAfter,
    SerializationError,
    current_job,
    delayed_task,
    signals,
)
from django_delayq.core import codec
from django_delayq.testing._pytest_plugin import delayq  # noqa: F401 - not the installed copy
from tests.project.models import Effect
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, dead_letter, declare_task, store_events

PASSWORD = "correct-horse-battery"
on_redis = pytest.mark.django_db(transaction=True)


@pytest.fixture
def simulation(delayq, scratch_registry):  # noqa: F811
    delayq.only_schedules()
    delayq.allow_failures()
    return delayq


@on_redis
def test_the_arguments_are_there_from_the_call_to_the_record(redis_server, scratch_registry):
    def seen(info):
        return info.args, info.kwargs, info.about

    task = delayed_task(name="pay")(lambda amount, note: None).using(key=1, about=Effect(pk=7))
    expected, worker = ((Decimal("9.90"),), {"note": {1: b"a"}}, "project.effect:7"), HandWorker()

    with transaction.atomic():
        job = task.enqueue(Decimal("9.90"), note={1: b"a"})
        assert seen(job.info()) == expected
    assert seen(task.by_key(1).info()) == expected
    worker.succeed(*worker.claim())
    assert seen(job.info()) == expected
    store_events()
    assert seen(job.info()) == seen(pickle.loads(pickle.dumps(job.info()))) == expected
    redis_server.client.flushall()
    assert seen(job.info()) == expected


@on_redis
def test_a_secret_is_in_no_dump_and_is_gone_once_the_job_is_recorded(
    redis_server, scratch_registry, django_assert_num_queries
):
    job = dead_letter(delayed_task(name="log_in")(lambda user, password: None), 7, PASSWORD)
    info = job.info()

    assert info.args == (7, PASSWORD)
    assert PASSWORD not in f"{info!r} {asdict(info)} {pickle.dumps(info)}"

    job.discard()
    store_events()
    info = async_to_sync(job.ainfo)()
    with django_assert_num_queries(0):
        assert info.args == (7, "***")


@on_redis
def test_arguments_that_are_not_kept_are_an_error_and_not_empty(redis_server, configure):
    configure(AUDIT="off", OUTBOX=False)
    job = echo.enqueue(1)
    HandWorker().run_all()

    with pytest.raises(SerializationError, match="not kept any more"):
        job.info().args  # noqa: B018


@on_redis
def test_an_argument_that_cannot_be_decoded_spoils_nothing_else(redis_server, monkeypatch):
    job = echo.enqueue(Decimal(1))
    monkeypatch.delitem(codec._DECODERS, "$decimal")

    info = job.info()

    assert info.state == "ready"
    with pytest.raises(SerializationError, match="cannot be read"):
        info.args  # noqa: B018


@pytest.mark.parametrize("audit", ["all", "off"])
@pytest.mark.parametrize(
    ("error", "heard_as"),
    [
        (None, ["ready", "running", "succeeded"]),
        (KeyError, ["ready", "running", "discarded"]),
        (OSError, ["ready", "running", "dead", "dead"]),
    ],
)
def test_receivers_get_the_arguments_whatever_is_kept(simulation, audit, error, heard_as):
    @delayed_task(retry=0, expected=KeyError, keep_result=0, audit=audit)
    def log_in(user, password):
        if error:
            raise error

    def hear(job, **details):
        info = job.info()
        heard.append((info.state, info.args, info.kwargs, info.about))

    heard = []
    for name in ("enqueued", "started", "succeeded", "failed", "dead"):
        getattr(signals, f"job_{name}").connect(hear, sender=log_in)

    log_in.using(about=Effect(pk=3)).enqueue(7, password=PASSWORD)
    simulation.run()

    call = (7,), {"password": PASSWORD}, "project.effect:3"
    assert heard == [(state, *call) for state in heard_as]


@on_redis
def test_job_failed_has_the_jobs_last_failure(redis_server, scratch_registry):
    dead, cancelled = dead_letter(declare_task(), error=KeyError("sku")), echo.enqueue()
    cancelled.cancel()

    with pytest.raises(JobFailed) as died:
        dead.result()
    with pytest.raises(JobFailed) as stopped:
        cancelled.result()

    assert (died.value.error.type, stopped.value.error) == ("KeyError", None)
    assert pickle.loads(pickle.dumps(died.value)).error == dead.info().error


def test_only_the_attempt_whose_failure_makes_a_dead_letter_is_the_last(simulation):
    @delayed_task(retry=5)
    async def flaky():
        job = current_job()
        seen.append(job.is_last_attempt)
        raise RetryAfter(1, spend=job.attempt > 1)

    seen, job = [], flaky.using(retry=Retry(2)).enqueue()

    simulation.advance(60)
    assert (job.state, seen) == ("dead", [False, False, False, True])
    job.replay()
    simulation.advance(60)
    assert seen[4:] == [False, False, True]
