"""Django's tasks under the test helpers, in a plain TestCase's transaction."""

from datetime import timedelta
from decimal import Decimal

import pytest
from django.db import transaction
from django.utils import timezone

from django_delayq import ContextHook, SerializationError
from django_delayq.core import codec
from django_delayq.testing._pytest_plugin import delayq  # noqa: F401 - not the installed copy
from tests.backend.framework import Status

pytestmark = pytest.mark.django_db


@pytest.fixture
def simulation(jobs, delayq):  # noqa: F811
    delayq.only_schedules()
    return delayq


def test_a_deferred_task_runs_when_the_clock_gets_there(jobs, simulation, heard):
    later = timezone.now() + timedelta(minutes=30)
    with transaction.atomic():
        result = jobs.double.using(run_after=later).enqueue(21)
    simulation.assert_scheduled(jobs.double)

    assert simulation.advance(minutes=29) == []
    simulation.advance(minutes=1)

    result.refresh()
    assert (result.return_value, result.started_at, result.finished_at) == (42, later, later)
    assert result.enqueued_at == later - timedelta(minutes=30)
    assert [name for name, *_ in heard] == ["task_enqueued", "task_started", "task_finished"]


def test_an_error_fails_the_test_unless_retries_are_wanted(jobs, simulation):
    jobs.explode.enqueue("no stock")
    with pytest.raises(ValueError, match="no stock"):
        simulation.run()

    result = jobs.flaky.enqueue(3)
    with simulation.allow_failures(ConnectionError):
        simulation.run()

    result.refresh()
    assert (result.status, result.attempts, len(result.errors)) == (Status.SUCCESSFUL, 3, 2)


def test_an_expected_error_fails_the_task_at_once_without_a_dead_letter(
    jobs, simulation, heard, change_alias
):
    change_alias("default", OPTIONS={"retry": 3, "expected": [ValueError]})
    result = jobs.explode.enqueue("no stock")

    with simulation.allow_failures(ValueError):
        simulation.advance(days=1)

    result.refresh()
    assert (result.status, result.attempts) == (Status.FAILED, 1)
    assert [error.exception_class for error in result.errors] == [ValueError]
    assert (result.finished_at, simulation.jobs(state="dead")) == (result.started_at, [])
    assert [name for name, *_ in heard] == ["task_enqueued", "task_started", "task_finished"]


class DiscountHook(ContextHook):
    name = "discount"

    def capture(self):
        return Decimal("0.1")


def test_a_job_whose_context_cannot_be_read_still_has_its_arguments_and_a_result(
    jobs, simulation, heard, configure, monkeypatch
):
    configure(CONTEXT=[f"{__name__}.DiscountHook"])
    result = jobs.add.enqueue(1, 2)
    monkeypatch.delitem(codec._DECODERS, "$decimal")
    simulation.assert_scheduled(jobs.add, args=(1, 2))

    with simulation.allow_failures(SerializationError):
        simulation.run()

    result.refresh()
    assert (result.status, result.args) == (Status.FAILED, [1, 2])
    assert [error.exception_class for error in result.errors] == [SerializationError]
    assert [name for name, *_ in heard] == ["task_enqueued", "task_finished"]


def test_a_task_that_a_job_calls_has_no_current_job(jobs, simulation):
    result = jobs.call_other_tasks.enqueue()
    simulation.advance(seconds=1)

    result.refresh()
    assert result.return_value == [False, False, False, False, True]
