"""What a test sees of a workflow's steps."""

import pytest
from django.db import connections

from django_delayq import Retry, StepFailed, delayed_task, delayed_workflow
from django_delayq.models import JobRecord
from tests.project.models import Effect
from tests.testing.test_crashes import OWN_JOB, writer
from tests.testing.test_transactions import labels

pytestmark = pytest.mark.django_db


def raising(error, **options):
    def charge():
        raise error

    return delayed_task(charge, name="charge", **options)


def catching(task):
    @delayed_workflow(name="flow")
    def flow(flow):
        try:
            flow.step(task)
        except StepFailed as failure:
            return failure.error.type

    return flow


def breaking_the_database(alias, **options):
    """A workflow whose middle step has a database error, which the body catches."""
    write = writer(alias=alias)

    @delayed_task(retry=0, **options)
    def broken():
        with connections[alias].cursor() as cursor:
            cursor.execute("SELECT * FROM no_such_table")

    @delayed_workflow
    def flow(flow):
        flow.step(write, "before")
        try:
            flow.step(broken)
        except StepFailed:
            flow.step(write, "after")

    return flow


@OWN_JOB
@pytest.mark.parametrize("ending", [{"retry": 0}, {"expected": KeyError}], ids=["dead", "expected"])
def test_a_failure_that_the_body_catches_does_not_fail_the_test(delayq, options, ending):
    run = catching(raising(KeyError(), **options, **ending)).enqueue()

    delayq.run()

    assert run.result() == "KeyError"


@OWN_JOB
def test_a_failure_that_it_does_not_catch_shows_where_the_step_failed(delayq, options):
    charge = raising(ConnectionResetError("no bank"), retry=0, **options)
    flow = delayed_workflow(lambda flow: flow.step(charge), name="flow")
    first, second = flow.enqueue(), flow.using(delay=1).enqueue()

    with delayq.allow_failures(KeyError), pytest.raises(StepFailed, match="no bank") as failure:
        delayq.run()
    with delayq.allow_failures(ConnectionError):
        delayq.advance(1)

    assert "in charge\n    raise error" in failure.value.__notes__[0]
    assert first.state == second.state == "dead"


@OWN_JOB
def test_a_failure_that_will_be_retried_is_raised_as_any_tasks(delayq, options):
    run = catching(raising(KeyError(), retry=Retry(1), **options)).enqueue()

    with pytest.raises(KeyError) as failure:
        delayq.run()
    delayq.advance(hours=1)

    assert "attempt 1 of the step charge()" in failure.value.__notes__[0]
    assert run.result() == "KeyError"


@OWN_JOB
@pytest.mark.parametrize("error", [AssertionError, pytest.fail.Exception])
def test_an_assertion_in_a_step_fails_the_test_whatever_the_body_catches(delayq, options, error):
    catching(raising(error("wrong call"), retry=0, **options)).enqueue()
    delayq.allow_failures()

    with pytest.raises(error, match="wrong call"):
        delayq.run()


@OWN_JOB
def test_a_steps_database_error_spares_the_other_steps(delayq, records_on_each_database, options):
    alias = JobRecord.objects.db
    run = breaking_the_database(alias, **options).enqueue()

    delayq.run()

    assert (run.state, labels(Effect.objects.using(alias))) == ("succeeded", ["before", "after"])


def test_only_the_projects_own_jobs_are_listed(delayq):
    write = writer(delay=60)
    flow = delayed_workflow(lambda flow: flow.step(write, "a"), name="flow")
    flow.enqueue()
    delayq.run()

    step, run = delayq.jobs()
    assert delayq.assert_scheduled(write, args=("a",), delay=60) == step
    assert str(run) == "flow(): waiting"
    assert [job.task for job in delayq.advance(60)] == ["write", "flow"]
