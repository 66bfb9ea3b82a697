"""Workflows with the other options of a task."""

import pytest

from django_delayq import JobCancelled, delayed_task, get_job
from django_delayq.models import JobRecord
from tests.workflows.conftest import deploy, failing


def test_a_handler_can_be_a_workflow(delayq, step, calls):
    undo = step("undo")

    @deploy
    def flow(flow):
        try:
            flow.sleep(60)
        except JobCancelled:
            flow.step(undo)

    delayed_task(failing(1), name="t", retry=0, on_dead=flow).enqueue()
    delayq.allow_failures(ValueError)
    delayq.run()
    run = get_job(JobRecord.objects.get(task="flow").pk)
    assert run.state == "waiting"
    run.cancel()
    delayq.run()
    assert calls == ["undo"]


def test_a_run_can_be_a_dependent_and_a_prerequisite(delayq, step, calls):
    a, b = step("a"), step("b")
    flow = deploy(lambda flow: flow.step(b, flow.receive("x", timeout=None).value))
    first = a.using(delay=60).enqueue()
    run = flow.using(after=first).enqueue()
    a.using(after=run).enqueue()
    delayq.advance(minutes=2)
    assert run.send("x", 1)
    delayq.run()
    assert calls == ["a", ("b", 1), "a"]


@pytest.mark.parametrize("limit", [{"ordered": True}, {"concurrency": 1}, {"rate_limit": "1/m"}])
def test_runs_keep_to_their_limits(delayq, step, calls, limit):
    a = step("a")

    @deploy(**limit)
    def flow(flow, n):
        flow.step(a, n)
        flow.receive("x", timeout=60)
        flow.step(a, n)

    runs = [flow.using(group="g").enqueue(n) for n in (1, 2)]
    delayq.run()
    runs[0].send("x")
    runs[1].send("x")
    delayq.advance(hours=1)
    assert [r.state for r in runs] == ["succeeded"] * 2
    if "ordered" in limit:
        assert [c[1] for c in calls] == [1, 1, 2, 2]


def test_a_workflow_can_have_a_schedule(delayq, step, calls):
    a = step("a")

    @deploy(every=600)
    def flow(flow):
        flow.step(a)
        flow.sleep(900)
        flow.step(a, 1)

    delayq.advance(minutes=61)
    assert ("a", 1) in calls
    assert not JobRecord.objects.filter(state="dead")
