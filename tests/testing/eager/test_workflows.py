"""A run goes as far as it can in the call that starts or wakes it."""

import pytest
from django.db import transaction

from django_delayq import (
    JobCancelled,
    Retry,
    StepFailed,
    current_job,
    delayed_task,
    delayed_workflow,
    get_job,
)
from django_delayq.models import JobRecord, WorkflowRun
from django_delayq.worker.in_process import eager
from tests.project.models import Effect
from tests.testing.eager.test_time import travel
from tests.testing.test_crashes import OWN_JOB
from tests.testing.test_transactions import labels
from tests.testing.test_workflows import breaking_the_database, catching, raising

__all__ = ["travel"]

pytestmark = pytest.mark.django_db


@pytest.fixture
def fulfil(note):
    @delayed_workflow
    def fulfil(flow):
        flow.step(note, "reserved")
        try:
            paid = flow.receive("paid", timeout=1800)
        except JobCancelled:
            paid = None
        if paid is None:
            return flow.step(note.using(queue="default", priority="high"), "released")
        flow.step(note, paid.value)
        flow.sleep(3600)
        return flow.step(note, "reviewed")

    return fulfil.using(key=1)


@pytest.mark.parametrize("tick", [False, True])
@pytest.mark.parametrize("year", [2001, 2090])
def test_a_run_follows_messages_and_the_clock(travel, year, tick, fulfil, log):
    with travel(year, tick) as shift:
        run = fulfil.enqueue()
        assert (run.state, log) == ("waiting", ["reserved"])
        with transaction.atomic():
            assert fulfil.by_key(1).send("paid", "shipped")
            assert log == ["reserved"]
        assert log == ["reserved", "shipped"]
        shift(3601)
        assert run.result() == "reviewed"


def test_a_timeout_wins_once_the_run_has_woken(travel, fulfil):
    with travel(2030) as shift:
        run = fulfil.enqueue()
        with pytest.raises(TimeoutError, match="Move the clock"):
            run.result(timeout=1)
        shift(1800)
        assert (run.result(), run.send("paid")) == ("released", False)


def test_a_cancel_undoes_the_work_before_it_returns(fulfil, log):
    run = fulfil.enqueue()

    run.cancel()

    assert (run.state, log) == ("cancelled", ["reserved", "released"])


def test_a_job_can_start_a_run_and_wait_for_its_async_step():
    @delayed_task
    async def double(number):
        return number * 2

    flow = delayed_workflow(lambda flow: flow.step(double, flow.step(double, 1)), name="flow")
    outer = delayed_task(lambda: flow.enqueue().result(), name="outer")

    assert outer.enqueue().result() == 4


@OWN_JOB
@pytest.mark.parametrize(
    "ending",
    [{"retry": 0}, {"retry": Retry(2, backoff=0)}, {"expected": KeyError}],
    ids=["dead", "retried", "expected"],
)
def test_a_failure_that_the_body_catches_does_not_reach_the_caller(options, ending):
    assert catching(raising(KeyError(), **options, **ending)).enqueue().result() == "KeyError"


@OWN_JOB
def test_one_that_it_does_not_catch_does(options):
    charge = raising(KeyError("no bank"), retry=0, **options)

    with pytest.raises(StepFailed, match="no bank"):
        delayed_workflow(lambda flow: flow.step(charge), name="flow").enqueue()


@OWN_JOB
def test_a_steps_error_reaches_the_caller_and_costs_the_run_nothing(travel, options):
    flow = catching(raising(KeyError(), retry=1, **options)).using(key=1)

    with travel(2030) as shift:
        with pytest.raises(KeyError):
            flow.enqueue()
        run = get_job((info := flow.by_key(1).info()).id)
        assert (info.state, info.error) == ("waiting", None)
        shift(60)
        assert run.result() == "KeyError"


@OWN_JOB
def test_an_assertion_in_a_step_reaches_the_caller(options):
    with pytest.raises(AssertionError, match="wrong call"):
        catching(raising(AssertionError("wrong call"), retry=0, **options)).enqueue()


@OWN_JOB
def test_a_steps_database_error_spares_the_other_steps(records_on_each_database, options):
    alias = JobRecord.objects.db

    run = breaking_the_database(alias, **options).enqueue()

    assert (run.state, labels(Effect.objects.using(alias))) == ("succeeded", ["before", "after"])


def test_a_run_that_was_lost_with_its_process_frees_its_key(fulfil):
    with eager.isolated():
        lost = fulfil.enqueue()

    assert (lost.send("paid"), fulfil.enqueue().state) == (False, "waiting")


def test_a_real_run_keeps_its_key(delayq, settings, fulfil):
    settings.DELAYQ = {"URL": "redis://localhost:1"}  # The helpers never connect to it.
    real = fulfil.enqueue()
    settings.DELAYQ = {"EAGER": True}

    assert fulfil.enqueue() != real
    assert WorkflowRun.objects.get(pk=real.id).held_key


def test_a_loop_goes_on_after_an_error_and_stops_for_a_cancel(each_database):
    effects, chunks = Effect.objects.using(each_database), []
    effects.bulk_create(Effect(label=label) for label in "abcd")

    def handle(rows):
        chunks.append(label := rows[0].label)
        effects.filter(label=label).update(label=label.upper())
        if chunks == ["a", "b"]:
            effects.create(pk=rows[0].pk)
        if label == "c":
            get_job(current_job().id).cancel()

    @delayed_task(retry=Retry(1, backoff=0))
    def loop():
        current_job().for_each(effects.all(), handle, size=1)

    assert loop.enqueue().state == "cancelled"
    assert (chunks, labels(effects)) == (list("abbc"), list("ABCd"))
