"""A schedule's row can name a Django task."""

from datetime import timedelta
from decimal import Decimal

import pytest
from django.core.exceptions import ValidationError
from django.utils import timezone

from django_delayq import InvalidOption, delayed_task
from django_delayq.models import Schedule
from django_delayq.testing._pytest_plugin import delayq  # noqa: F401 - not the installed copy
from tests.backend.framework import Status, task_backends

pytestmark = pytest.mark.django_db

HOUR = timedelta(hours=1)


@pytest.fixture
def hourly(jobs, delayq):  # noqa: F811
    """Makes a schedule, and returns the result of its first tick."""

    def hourly(task, **columns):
        delayq.only_schedules(task)
        Schedule.objects.create(task=task, key="1", every=HOUR, **columns)
        return task_backends["default"].get_result(delayq.advance(HOUR)[-1].id)

    return hourly


def test_a_tick_has_a_result_with_the_tasks_priority_and_queue(jobs, hourly, heard):
    result = hourly(jobs.greet, args=["Ada"])

    assert (result.status, result.return_value) == (Status.SUCCESSFUL, "Hello, Ada")
    assert (result.task, result.args, result.enqueued_at) == (jobs.greet, ["Ada"], timezone.now())
    assert jobs.greet.get_result(result.id).return_value == "Hello, Ada"
    assert [name for name, *_ in heard] == ["task_started", "task_finished"]


def test_a_row_names_the_task_by_its_path_and_has_its_own_priority_and_queue(jobs, hourly):
    result = hourly(jobs.greet.module_path, args=["Ada"], queue="reports", options={"priority": -3})

    assert result.task == jobs.greet.using(queue_name="reports", priority=-3)


def test_a_tick_gets_its_context_and_arguments_as_django_would_pass_them(jobs, hourly):
    result = hourly(jobs.introspect, args=[(1, 2)], kwargs={"text": b"abc"})

    assert result.return_value["ids"] == [result.id] * 2
    assert result.return_value["call"] == [[[1, 2]], {"text": "abc"}]
    assert Schedule.objects.get().args == ([1, 2],)


def test_a_tick_is_retried_as_its_alias_says(jobs, hourly, delayq):  # noqa: F811
    delayq.allow_failures(ConnectionError)

    result = hourly(jobs.flaky, args=[3])

    assert (result.status, result.attempts) == (Status.SUCCESSFUL, 3)


@pytest.mark.parametrize("value", [Decimal(1), {1}, HOUR, b"\xff"])
def test_an_argument_that_django_refuses_is_refused_by_every_write(jobs, delayq, value):  # noqa: F811
    new = Schedule(task=jobs.echo, key="new", every=HOUR, args=[value])
    stored = Schedule.objects.create(task=jobs.echo, key="stored", every=HOUR, args=[1])
    stored.kwargs, stored.args = {"value": value}, []

    for write in (new.save, stored.save, lambda: Schedule.objects.bulk_create([new])):
        with pytest.raises(TypeError, match="arguments must be of JSON's types"):
            write()
    with pytest.raises(ValidationError, match="arguments must be of JSON's types"):
        new.clean()
    assert Schedule.objects.get().args == (1,)


def test_the_context_is_no_argument(jobs, delayq):  # noqa: F811
    with pytest.raises(TypeError, match=r"too many positional arguments. It takes \(succeed_on\)"):
        Schedule.objects.create(task=jobs.flaky, key="1", every=HOUR, args=["context", 1])


def test_a_copy_from_using_is_refused_since_its_options_would_be_lost(jobs, delayq):  # noqa: F811
    own = delayed_task(lambda: None, name="own")

    for copy in (jobs.echo.using(priority=5), own.using(priority=5)):
        with pytest.raises(InvalidOption, match="the row's own queue= and options="):
            Schedule.objects.create(task=copy, key="1", every=HOUR)
