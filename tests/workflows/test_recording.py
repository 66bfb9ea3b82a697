"""The job that puts the end of a step's own job into the journal."""

from django.db import OperationalError

from django_delayq.engine.dependencies import prerequisites
from tests.workflows.conftest import deploy


def test_a_brief_outage_while_a_step_is_recorded_delays_the_run_only_briefly(
    delayq, step, monkeypatch
):
    def fail_once(job):
        monkeypatch.setattr(prerequisites, "outcomes", outcomes)
        raise OperationalError("the database is restarting")

    outcomes, limited = prerequisites.outcomes, step("limited", concurrency=1)
    monkeypatch.setattr(prerequisites, "outcomes", fail_once)
    delayq.allow_failures()
    run = deploy(lambda flow: flow.step(limited)).enqueue()
    delayq.run()
    assert run.state == "waiting"

    delayq.advance(seconds=2)

    assert run.state == "succeeded"
