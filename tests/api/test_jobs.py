import pickle
import time
from decimal import Decimal

import pytest

from django_delayq import JobFailed, JobNotFound, Outcome, SerializationError, delayed_task, get_job
from django_delayq.core import codec
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, dead_letter

pytestmark = pytest.mark.usefixtures("redis_server")


def test_a_job_is_read_afresh_at_each_step_of_its_life():
    job, worker = echo.using(delay=60).enqueue(), HandWorker()
    assert (job.state, job.attempts) == ("scheduled", 0)

    job.reschedule(delay=0)
    assert (job.state, job.attempts) == ("ready", 0)

    [claimed] = worker.claim()
    assert (job.state, job.attempts) == ("running", 1)

    worker.retry(claimed)
    assert str(job.info().error) == "ValueError: boom"

    worker.succeed(*worker.claim())
    assert (job.state, job.attempts, job.info().error) == ("succeeded", 2, None)


def test_an_id_or_a_pickled_handle_finds_the_same_job():
    job = echo.using(queue="mail").enqueue()

    assert {job, get_job(job.id), pickle.loads(pickle.dumps(job))} == {job}
    assert get_job(job.id).info().queue == "mail"


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("job_id", [None, 7, "nonsense", "default." + "0" * 20, "x." + "0" * 20])
def test_get_job_raises_for_an_unknown_id(job_id):
    with pytest.raises(JobNotFound):
        get_job(job_id)


@pytest.mark.parametrize("value", [None, False, "", "=", "!", "\n", (Decimal("1.10"), {1: b"a"})])
def test_a_result_arrives_unchanged(value):
    job, worker = echo.enqueue(), HandWorker()
    worker.succeed(*worker.claim(), result=value)

    assert repr(job.result()) == repr(value)


def test_result_waits_through_a_retry(monkeypatch):
    job, worker = echo.enqueue(), HandWorker()
    steps = [worker.retry, lambda claimed: worker.succeed(claimed, 42)]
    monkeypatch.setattr(time, "sleep", lambda seconds: steps.pop(0)(*worker.claim()))

    assert job.result() == 42


@pytest.mark.parametrize("timeout", [0, 0.02])
def test_result_gives_up_at_its_timeout(timeout):
    with pytest.raises(TimeoutError, match="has not ended"):
        echo.enqueue().result(timeout)


def test_result_says_how_a_job_ended_otherwise():
    dead, cancelled = dead_letter(echo, error=KeyError("sku")), echo.enqueue()
    cancelled.cancel()

    with pytest.raises(JobFailed, match="ended dead: KeyError: 'sku'"):
        dead.result()
    with pytest.raises(JobFailed, match="ended cancelled"):
        cancelled.result()
    dead.discard()
    with pytest.raises(JobFailed, match="ended discarded"):
        dead.result()


def test_a_result_that_cannot_be_carried_is_an_error_only_for_whoever_asks():
    job, worker = echo.enqueue(), HandWorker()

    assert worker.succeed(*worker.claim(), result=object()) == "succeeded"

    with pytest.raises(SerializationError, match="succeeded, but its result is a value of type"):
        job.result()


def test_only_applied_and_pending_are_true():
    assert [outcome for outcome in Outcome if outcome] == ["applied", "pending"]


@pytest.mark.parametrize(
    "value", [10**30, [], {}, {1: "a"}, 0.1 + 0.2, list(range(9000))], ids=type
)
def test_arguments_pass_unchanged_through_delay_retry_death_and_replay(value):
    job, worker = echo.using(delay=60, key=7).enqueue(value), HandWorker()
    job.reschedule(delay=0)
    worker.retry(*worker.claim())
    worker.bury(*worker.claim())
    job.replay()

    [claimed] = worker.claim()

    assert repr(codec.decode_call(claimed.payload).args) == repr([value])


@pytest.mark.parametrize("seconds", [600, 100_000])
def test_redis_keeps_a_result_for_keep_result(scratch_registry, redis_server, seconds):
    delayed_task(name="kept", keep_result=seconds)(lambda: None).enqueue()
    worker = HandWorker()

    worker.succeed(*worker.claim())

    [kept] = redis_server.client.scan_iter("*:finished:*")
    assert seconds / 2 < redis_server.client.ttl(kept) <= seconds
