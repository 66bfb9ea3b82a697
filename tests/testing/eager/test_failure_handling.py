"""`on_dead` and `when=` in eager mode, where the failure also propagates."""

import pytest
from django.db import transaction

from django_delayq import Retry, current_job, delayed_task, get_job


@pytest.fixture
def export(log):
    @delayed_task(name="mark_failed", queue="a-handlers")
    def mark_failed(number):
        [dead] = map(get_job, current_job().prerequisites)
        log.append(("handled", number, dead.state))

    @delayed_task(name="export", on_dead=mark_failed)
    def export(number):
        log.append(("tried", number))
        raise ValueError(number)

    return export


@pytest.mark.parametrize("retries", [0, 2])
def test_the_handler_runs_once_before_the_error_is_raised(export, log, retries):
    with pytest.raises(ValueError, match="7"):
        export.using(retry=Retry(retries, backoff=0)).enqueue(7)

    assert log == [("tried", 7)] * (retries + 1) + [("handled", 7, "dead")]


def test_the_handler_waits_while_a_retry_does(delayq, export, log):
    delayq.allow_failures(ValueError)
    export.using(retry=1).enqueue(7)
    assert log == [("tried", 7)]

    delayq.advance(60)
    assert log[1:] == [("tried", 7), ("handled", 7, "dead")]


def test_a_nested_jobs_handler_runs_too(export, log):
    outer = delayed_task(lambda: export.using(retry=0).enqueue(7), name="outer")

    with pytest.raises(ValueError, match="7"):
        outer.enqueue()
    assert log == [("tried", 7), ("handled", 7, "dead")]


@pytest.mark.django_db
def test_a_chain_goes_on_after_a_failure_as_its_when_says(note, fail, log):
    dependents = {}

    @transaction.atomic
    def chain():
        first = fail.using(retry=0).enqueue()
        for when in ("succeeded", "finished", "failed"):
            dependents[when] = note.using(after=first, when=when).enqueue(when)

    with pytest.raises(ValueError, match="fail"):
        chain()
    assert log == ["fail", "finished", "failed"]
    assert dependents["succeeded"].state == "waiting"
