import pytest

from django_delayq import JobCancelled, current_job, get_job
from django_delayq.core.runtime_context import running_job
from tests.workflows.conftest import deploy, failing


@pytest.fixture
def undoing(step):
    """Makes a workflow that undoes its first step if `middle` is cancelled."""
    reserve, ship = step("reserve"), step("ship")
    release = step("release", lambda: current_job().is_cancelled, queue="other")
    check = step("check", lambda: current_job().is_cancelled)

    def declare(middle):
        @deploy
        def flow(flow):
            flow.step(reserve)
            try:
                middle(flow)
                flow.step(ship)
            except JobCancelled:
                assert not flow.step(check)
                flow.sleep(60)
                assert not flow.step(release)

        return flow

    return declare


def cancel_own_run(*args):
    job = running_job.get()
    get_job(job.step[1] if job.step else job.id).cancel()


@pytest.mark.parametrize(
    "wait", [lambda flow: flow.sleep(3600), lambda flow: flow.receive("paid", timeout=None)]
)
def test_a_waiting_run_gets_the_cancel_and_may_wait_again_to_undo(delayq, undoing, calls, wait):
    run = undoing(wait).enqueue()
    delayq.run()

    assert run.cancel() == "applied"
    delayq.run()
    assert (run.state, run.info().cancel_requested) == ("waiting", True)
    run.cancel(interrupt=True)
    delayq.advance(minutes=1)

    assert (run.state, calls) == ("cancelled", ["reserve", "check", "release"])


def test_a_run_that_does_not_catch_the_cancel_ends_cancelled(delayq):
    flow = deploy(lambda flow: flow.sleep(60))
    run = flow.using(key=1).enqueue()
    delayq.run()

    flow.by_key(1).cancel()
    delayq.run()

    assert run.state == "cancelled"
    assert flow.using(key=1).enqueue() != run


def test_a_run_that_has_not_started_is_cancelled_at_once(delayq, undoing, calls):
    run = undoing(lambda flow: None).enqueue()

    run.cancel()

    assert (run.state, delayq.run(), calls) == ("cancelled", [], [])


@pytest.mark.parametrize("options", [{}, {"queue": "other"}], ids=["inline", "own job"])
def test_a_step_that_is_running_returns_and_the_next_call_gets_the_cancel(
    delayq, undoing, step, calls, options
):
    results = []
    charge = step("charge", lambda: cancel_own_run() or "charged", **options)
    run = undoing(lambda flow: results.append(flow.step(charge))).enqueue()

    delayq.advance(minutes=1)

    assert (run.state, calls) == ("cancelled", ["reserve", "charge", "check", "release"])
    assert set(results) == {"charged"}


def test_a_step_that_waits_for_its_retry_is_cancelled(delayq, undoing, step, calls):
    charge = step("charge", failing(1))
    run = undoing(lambda flow: flow.step(charge)).enqueue()
    delayq.allow_failures(ValueError)
    delayq.run()

    run.cancel()
    delayq.advance(hours=1)

    assert (run.state, calls) == ("cancelled", ["reserve", "charge", "check", "release"])


def test_a_message_that_was_accepted_is_received_before_the_cancel(delayq, undoing):
    received = []
    run = undoing(lambda flow: received.append(flow.receive("paid", timeout=None))).enqueue()
    delayq.run()

    assert run.send("paid", 7)
    run.cancel()
    delayq.advance(minutes=1)

    assert (run.state, received[0].value) == ("cancelled", 7)


def test_a_forgotten_run_undoes_nothing(delayq, undoing, calls):
    run = undoing(lambda flow: flow.sleep(3600)).enqueue()
    delayq.run()

    run.forget()
    delayq.advance(days=1)

    assert (run.state, calls) == ("cancelled", ["reserve"])
