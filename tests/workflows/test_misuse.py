from contextlib import suppress

import pytest
from django.db import transaction

from django_delayq import (
    InvalidOption,
    SerializationError,
    WorkflowError,
    delayed_task,
    delayed_workflow,
)
from django_delayq.core import journal
from tests.project.models import Effect
from tests.workflows.conftest import deploy, effects


@pytest.mark.parametrize("deed", ["made a query", "enqueued or changed a job"])
def test_a_query_or_an_enqueue_in_the_body_fails_the_run_even_if_it_is_caught(delayq, step, deed):
    after = step("after", audit="off")

    @deploy
    def flow(flow):
        with suppress(Exception):
            Effect.objects.create(label="body") if deed == "made a query" else after.enqueue()
        flow.step(after)

    run = flow.enqueue()
    with pytest.raises(WorkflowError, match=f"{deed} outside a step"):
        delayq.run()

    assert (run.state, delayq.run(), effects()) == ("dead", [], [])
    assert "Effect.objects.create" in run.info().error.traceback


def test_a_wait_in_a_transaction_fails_the_run(delayq):
    deploy(transaction.atomic(lambda flow: flow.sleep(1))).enqueue()

    with pytest.raises(WorkflowError, match=r"sleep\(\) was called in a transaction"):
        delayq.run()


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_swallowed_wait_fails_the_run_and_runs_nothing(delayq, step, calls, goes_on):
    ship = step("ship")

    @deploy
    def flow(flow):
        with suppress(BaseException):
            flow.sleep(60)
        if goes_on:
            flow.step(ship)

    flow.enqueue()
    with pytest.raises(WorkflowError, match="caught the exception with which a wait"):
        delayq.run()
    assert calls == []


def test_neither_except_exception_nor_finally_is_set_off_by_a_wait(delayq, step, calls):
    handle, clean_up = step("handle"), step("clean_up")

    @deploy
    def flow(flow):
        try:
            flow.sleep(60)
        except Exception:
            flow.step(handle)
        finally:
            flow.step(clean_up)

    run = flow.enqueue()
    delayq.run()
    assert calls == []
    delayq.advance(minutes=1)
    assert (run.state, calls) == ("succeeded", ["clean_up"])


def test_a_journal_has_a_cap(delayq, step, calls, monkeypatch):
    monkeypatch.setattr(journal, "MAX_ENTRIES", 3)
    tick = step("tick")
    deploy(lambda flow: [flow.step(tick) for _ in range(4)]).enqueue()

    with pytest.raises(WorkflowError, match="A run can have 3 steps and waits"):
        delayq.run()
    assert len(calls) == 3


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda flow, task: flow.step(task), TypeError, "missing a required argument: 'order'"),
        (lambda flow, task: flow.step(task, object()), SerializationError, "argument 'order'"),
        (
            lambda flow, task: flow.step(task.using(about=Effect(pk=1)), 1),
            InvalidOption,
            "about whatever its run is about",
        ),
        (lambda flow, task: flow.step(print), TypeError, "takes a @delayed_task"),
        (lambda flow, task: flow.sleep("soon"), InvalidOption, "The time to sleep must be"),
        (lambda flow, task: flow.receive(timeout=1), InvalidOption, "takes the names"),
        (lambda flow, task: flow.receive("paid"), TypeError, "timeout"),
    ],
)
def test_a_bad_call_names_its_cause(delayq, call, error, cause):
    task = delayed_task(lambda order: None, name="task")
    deploy(lambda flow: call(flow, task)).enqueue()

    with pytest.raises(error, match=cause):
        delayq.run()


def test_a_bad_declaration_or_start_names_its_cause():
    async def asynchronous(flow): ...

    for function, options, cause in [
        (asynchronous, {}, "a plain def"),
        (lambda: None, {}, "first parameter is its Flow"),
        (lambda flow: None, {"atomic": True}, "cannot be atomic"),
        (lambda flow: None, {"audit": "off"}, "always has a record"),
        (lambda flow: None, {"version": "2"}, "version must be a whole number"),
    ]:
        with pytest.raises((TypeError, InvalidOption), match=cause):
            delayed_workflow(function, name="bad", **options)
    flow = deploy(lambda flow, order: None)
    with pytest.raises(TypeError, match="runs only as a job"):
        flow(1)
    with pytest.raises(TypeError, match="missing a required argument: 'order'"):
        flow.enqueue()
    with pytest.raises(InvalidOption, match="cannot be replaced"):
        flow.using(key=1, on_conflict="replace")
