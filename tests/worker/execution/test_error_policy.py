"""What becomes of a job whose task raises a group, an expected error or a request for a retry."""

import asyncio
from datetime import UTC, datetime

import pytest
from django.utils import timezone

from django_delayq import (
    Fatal,
    InvalidOption,
    JobTimeout,
    Retry,
    RetryAfter,
    delayed_task,
    get_queue,
    signals,
)
from django_delayq.models import JobRecord
from django_delayq.testing._pytest_plugin import delayq  # noqa: F401 - not the installed copy
from tests.project.models import Effect


class SoldOut(Exception):
    pass


class Abandoned(Fatal):
    pass


def group(*errors):
    return ExceptionGroup("unhandled errors in a TaskGroup", errors)


def name_of(error):
    return error.type.rpartition(".")[2]


@pytest.fixture
def simulation(delayq, scratch_registry):  # noqa: F811
    delayq.only_schedules()
    return delayq


def raising(error, **options):
    def fail(*args, **kwargs):
        raise error

    return delayed_task(fail, name="failing", **options)


@pytest.mark.parametrize(
    ("error", "state", "wait", "stored_as"),
    [
        (group(ConnectionError()), "scheduled", 10, "ConnectionError"),
        (group(group(group(ConnectionResetError()))), "scheduled", 10, "ConnectionResetError"),
        (group(ConnectionError(), group(KeyError())), "dead", 0, "KeyError"),
        (group(ConnectionError(), Fatal()), "dead", 0, "Fatal"),
        (group(RetryAfter(5), group(RetryAfter(7))), "scheduled", 7, None),
        (group(RetryAfter(5), Fatal()), "dead", 0, "Fatal"),
        (group(RetryAfter(5), ConnectionError()), "scheduled", 10, "ConnectionError"),
        (group(RetryAfter(50), ConnectionError()), "scheduled", 50, "ConnectionError"),
        (group(RetryAfter(9), RetryAfter(3, spend=True)), "scheduled", 9, "RetryAfter"),
        (group(RetryAfter("soon")), "dead", 0, "InvalidOption"),
        (group(SoldOut(), group(SoldOut())), "discarded", 0, "SoldOut"),
        (group(SoldOut(), ConnectionError()), "scheduled", 10, "ConnectionError"),
        (group(SoldOut(), KeyError()), "dead", 0, "KeyError"),
        (group(SoldOut(), RetryAfter(5)), "scheduled", 5, None),
    ],
)
def test_the_gravest_member_decides_for_a_group(simulation, error, state, wait, stored_as):
    retry = Retry(3, backoff=10, on=ConnectionError)
    job = raising(error, retry=retry, expected=SoldOut).enqueue()
    simulation.allow_failures()

    simulation.run()

    info = job.info()
    assert (info.state, round((info.due_at - timezone.now()).total_seconds())) == (state, wait)
    assert (info.error and name_of(info.error)) == stored_as


@pytest.mark.parametrize(
    ("delay", "wait"),
    [
        (" 120 ", 120),
        ("Mon, 01 Jan 2035 00:02:00 GMT", 120),
        ("Mon Jan  1 00:02:00 2035", 120),
        (datetime(2035, 1, 1, 0, 2, tzinfo=UTC), 120),
        ("Sun, 31 Dec 2034 23:59:59 GMT", 0),
        ("0", 0),
        ("-1", 0),
    ],
)
def test_retry_after_takes_what_the_http_header_holds(simulation, delay, wait):
    simulation.start_at(start := datetime(2035, 1, 1, tzinfo=UTC))
    waits = []

    @delayed_task(name="webhook", retry=0)
    def webhook():
        waits.append((timezone.now() - start).total_seconds())
        if len(waits) == 1:
            raise RetryAfter(delay, group=True)

    webhook.using(group="a").enqueue_many([()] * 2)
    simulation.advance(minutes=5)

    assert waits == [0, wait, wait]


def test_a_policy_that_names_the_groups_class_still_covers_its_members(simulation):
    job = raising(group(KeyError()), retry=Retry(1, on=ExceptionGroup)).enqueue()
    simulation.allow_failures()

    simulation.advance(hours=1)

    assert (job.state, job.attempts) == ("dead", 2)


def test_a_task_groups_dead_letter_is_found_by_its_member_and_keeps_no_secret(simulation):
    async def refuse(error):
        raise error

    @delayed_task(retry=0)
    async def fetch(password):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(refuse(ConnectionError(f"refused {password}")))
            tasks.create_task(refuse(KeyError(password)))

    job = fetch.enqueue("correct horse\nbattery staple")
    simulation.allow_failures(ConnectionError, KeyError)

    simulation.run()

    error = job.info().error
    assert str(error) == "ConnectionError: refused ***"
    assert "KeyError" in error.traceback
    assert not [word for word in ("horse", "battery") if word in error.traceback]
    assert get_queue().replay(error=ConnectionError) == 1


def test_the_traceback_of_a_large_group_shows_the_member_that_decided(simulation):
    job = raising(group(*(ConnectionError() for _ in range(50)), Fatal("gone"))).enqueue()
    simulation.allow_failures()

    simulation.run()

    assert job.info().error.traceback.endswith("Fatal: gone\n")


def test_a_member_that_the_test_has_not_allowed_fails_it(simulation):
    raising(group(ConnectionError(), KeyError())).enqueue()
    simulation.allow_failures(ConnectionError)

    with pytest.raises(ExceptionGroup):
        simulation.run()


@pytest.mark.parametrize("atomic", [False, True])
def test_an_expected_error_discards_the_job_at_once(simulation, atomic):
    @delayed_task(expected=(SoldOut,), atomic=atomic)
    def reserve():
        Effect.objects.create()
        raise SoldOut("no seats")

    def hear(signal, error, **details):
        heard.append((signal, type(error)))

    heard = []
    signals.job_failed.connect(hear, sender=reserve)
    signals.job_dead.connect(hear, sender=reserve)
    job = reserve.using(key=7).enqueue()
    dependent = raising(KeyError()).using(after=job).enqueue()

    simulation.advance(days=1)

    record = JobRecord.objects.get(pk=job.id)
    assert (job.state, job.attempts, job.info().error.message) == ("discarded", 1, "no seats")
    assert (record.state, record.error_type) == ("discarded", f"{__name__}.SoldOut")
    assert (get_queue().stats().dead, reserve.by_key(7).state) == (0, None)
    assert (dependent.state, Effect.objects.count()) == ("cancelled", 0 if atomic else 1)
    assert heard == [(signals.job_failed, SoldOut)]


@pytest.mark.parametrize(
    ("expected", "error", "state"),
    [
        (LookupError, KeyError(), "discarded"),
        ([Abandoned], Abandoned(), "discarded"),
        (JobTimeout, JobTimeout(), "discarded"),
        (Exception, JobTimeout(), "scheduled"),
        (Exception, Fatal(), "dead"),
        (Exception, group(Fatal()), "dead"),
        (Exception, RetryAfter(5), "scheduled"),
    ],
)
def test_a_broad_expected_class_swallows_no_request_or_timeout(simulation, expected, error, state):
    job = raising(error, expected=expected).enqueue()
    simulation.allow_failures(BaseException)

    simulation.run()

    assert job.state == state


@pytest.mark.parametrize("expected", ["SoldOut", SoldOut(), (SoldOut, int), RetryAfter])
def test_expected_takes_only_classes_that_can_end_a_job(expected):
    with pytest.raises(InvalidOption, match="fail: expected"):
        raising(KeyError(), expected=expected)


def test_a_spent_retry_waits_as_asked_and_dies_of_the_error_behind_it(simulation):
    @delayed_task(retry=Retry(3, on=KeyError))
    def upload():
        began.append(timezone.now())
        try:
            raise ConnectionError("throttled")
        except ConnectionError:
            raise RetryAfter(7, spend=True)  # noqa: B904 - as people write it

    began, job = [], upload.enqueue()

    simulation.advance(20)
    with pytest.raises(ConnectionError, match="throttled"):
        simulation.advance(days=1)

    assert [(moment - began[0]).seconds for moment in began] == [0, 7, 14, 21]
    assert (job.state, str(job.info().error)) == ("dead", "ConnectionError: throttled")
    assert "RetryAfter: 7" in job.info().error.traceback
    assert get_queue().replay(error=ConnectionError) == 1
