from datetime import UTC, datetime, timedelta

import pytest
from django.db import transaction

from django_delayq import Retry, SerializationError, delayed_task, signals
from django_delayq.core import codec, registry
from tests.broker.looking import depths, drain, ids
from tests.project.tasks import cancel_unpaid, echo
from tests.support.claiming import HandWorker

pytestmark = pytest.mark.usefixtures("redis_server")

MOMENT = datetime(2040, 1, 1, tzinfo=UTC)


def claimed_calls(queue="default"):
    return [codec.decode_call(job.payload) for job in drain(HandWorker(queue))]


def test_a_task_may_have_parameters_named_like_options(scratch_registry):
    task = delayed_task(name="clash")(lambda self, key, delay, id, queue, args: None)
    kwargs = {"self": 1, "key": 2, "delay": 3600, "id": 4, "queue": "mail", "args": 6}

    jobs = [task.enqueue(**kwargs), task.delay(**kwargs), task.apply_async(kwargs=kwargs)]

    assert task(**kwargs) is None
    assert [job.info().key for job in jobs] == [None] * 3
    assert [call.kwargs for call in claimed_calls()] == [kwargs] * 3


def test_the_tasks_delay_applies_unless_using_gives_a_time():
    before = datetime.now(UTC)
    usual = cancel_unpaid.using(priority=1).enqueue(1)

    assert timedelta(minutes=30) <= usual.due_at - before < timedelta(minutes=40)
    assert cancel_unpaid.using(delay=0).enqueue(1).state == "ready"
    assert cancel_unpaid.using(delay=5).using(at=MOMENT).enqueue(1).due_at == MOMENT


def test_apply_async_maps_onto_using():
    assert echo.apply_async((1,), eta=MOMENT).due_at == MOMENT
    assert echo.apply_async(countdown=60).state == "scheduled"
    assert cancel_unpaid.apply_async([1]).state == "scheduled"

    cancel_unpaid.apply_async([2], countdown=0, queue="mail")
    assert [call.args for call in claimed_calls("mail")] == [[2]]


def test_a_jobs_own_retry_and_timeout_reach_the_worker():
    retry = Retry(delays=[1, 5], on=OSError)
    echo.using(retry=retry, timeout=None).enqueue()

    [call] = claimed_calls()

    options = registry.find(echo.name).options.overridden(call.overrides)
    assert (options.retry, options.timeout) == (retry, None)


def test_enqueue_many_sends_while_it_still_reads_and_returns_the_jobs_in_order():
    def calls():
        yield from ((number,) for number in range(1000))
        assert depths()["ready"] > 0
        yield (1000,)

    jobs = echo.enqueue_many(calls())

    claimed = drain(HandWorker())
    assert ids(claimed) == ids(jobs)
    assert [codec.decode_call(job.payload).args[0] for job in claimed] == list(range(1001))
    assert echo.enqueue_many([]) == []


def test_enqueue_many_says_how_far_it_got_before_a_bad_call():
    with pytest.raises(SerializationError) as caught:
        echo.enqueue_many([(1,)] * 1450 + [(object(),)])

    assert f"enqueued the first {depths()['ready']:,} calls" in caught.value.__notes__[0]


@pytest.fixture
def announced():
    heard = []

    def failing(**kwargs):
        raise RuntimeError("a receiver's own bug")

    def receiver(sender, job, **kwargs):
        heard.append((sender, job, job.state))

    signals.job_enqueued.connect(failing)
    signals.job_enqueued.connect(receiver, sender=echo)
    yield heard
    signals.job_enqueued.disconnect(failing)
    signals.job_enqueued.disconnect(receiver, sender=echo)


@pytest.mark.django_db(transaction=True)
def test_job_enqueued_is_sent_for_each_job_once_redis_has_it(announced):
    with transaction.atomic():
        jobs = [echo.using(key=7).enqueue(), *echo.enqueue_many([(), ()])]
        assert announced == []

    assert announced == [(echo, job, "ready") for job in jobs]


def test_job_enqueued_is_not_sent_for_a_job_that_lost_its_key_at_once(announced):
    first, _ = (echo.using(key=7, on_conflict="keep").enqueue() for _ in range(2))

    assert announced == [(echo, first, "ready")]
