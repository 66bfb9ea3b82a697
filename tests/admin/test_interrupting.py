"""Cancelling a job that is running, with and without interrupting it."""

import pytest
from django.contrib.admin.models import LogEntry

from django_delayq.broker import get_store
from django_delayq.core import fields
from tests.admin.browser import JOBS, job_url
from tests.project.tasks import echo
from tests.support.claiming import HandWorker


@pytest.fixture
def job(operator):
    echo.enqueue()
    [claimed] = HandWorker().claim()
    return claimed


def told(job):
    """What the job's process is told."""
    return get_store(job.queue).cancels(job.owner).get(job.claim_id)


def logged():
    return list(LogEntry.objects.order_by("pk").values_list("change_message", flat=True))


@pytest.mark.usefixtures("in_each_request_mode")
def test_the_question_offers_to_interrupt_a_running_job(operator, job):
    question = operator.open(job_url(job.id)).follow("Cancel")
    assert "Its task is told of the cancel" in question.text

    page = question.press("Cancel and interrupt it")

    assert "its task is being interrupted" in page.text
    assert told(job) == fields.INTERRUPT
    assert not page.labels & {"Cancel", "Interrupt"}
    assert "cancelled already" in question.press("Cancel and interrupt it").text
    assert logged() == ["Cancelled and interrupted."]


def test_a_job_that_goes_on_after_a_cancel_can_still_be_interrupted(operator, job):
    question = operator.open(job_url(job.id)).follow("Cancel")
    page = question.press("Yes, cancel it")
    assert "Being cancelled" in page.text
    assert "cancelled already" in question.press("Yes, cancel it").text
    assert told(job) == 1

    question = operator.open(JOBS, state="running").follow("Interrupt")
    assert "Yes, cancel it" not in question.labels
    question.press("Yes, interrupt it")

    assert told(job) == fields.INTERRUPT
    assert logged() == ["Cancelled.", "Cancelled and interrupted."]


def test_a_job_that_is_not_running_has_nothing_to_interrupt(operator):
    echo.using(delay=600).enqueue()

    assert "nterrupt" not in operator.open(JOBS).follow("Cancel").text
