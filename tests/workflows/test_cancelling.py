import pytest

from django_delayq import JobCancelled, StepFailed, current_job, get_job
from django_delayq.broker import Cancel, Target, get_store
from django_delayq.core.runtime_context import running_job
from django_delayq.models import JobRecord
from tests.workflows.conftest import OWN_JOB, deploy, effects, failing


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
    queue, _, token = (job.step[1] if job.step else job.id).partition(".")
    # As another process would, whatever transaction the step is in.
    get_store(queue).apply(Cancel(Target(token)))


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


@OWN_JOB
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


def test_a_step_whose_job_is_cancelled_and_stops_early_is_not_done(delayq, step, calls):
    def work():
        get_job(running_job.get().id).cancel()
        return "half done" if current_job().is_cancelled else "not told"

    s, after = step("import", work, queue="other"), step("publish")
    deploy(lambda flow: flow.step(after, flow.step(s))).enqueue()
    delayq.allow_failures(StepFailed)
    delayq.advance(minutes=5)
    assert ("publish", "half done") not in calls


@OWN_JOB
def test_a_cancel_is_not_lost_when_the_running_step_fails(delayq, step, calls, options):
    def work():
        cancel_own_run()
        raise ValueError

    s, undo = step("charge", work, retry=0, **options), step("undo")

    @deploy
    def flow(flow):
        try:
            flow.step(s)
        except JobCancelled:
            flow.step(undo)

    run = flow.enqueue()
    delayq.allow_failures(ValueError, StepFailed)
    delayq.advance(minutes=5)
    assert (run.state, calls) == ("cancelled", ["charge", "undo"])


def test_a_message_is_refused_once_its_receive_was_cancelled(delayq):
    @deploy
    def flow(flow):
        try:
            flow.receive("paid", timeout=1800)
        except JobCancelled:
            flow.sleep(60)

    run = flow.enqueue()
    delayq.run()
    run.cancel()
    delayq.run()
    assert not run.send("paid", 1)


def test_a_cancel_just_after_a_replay_reaches_the_body(delayq, step, calls):
    a, b, undo = step("reserve"), step("charge", failing(1), retry=0), step("undo")

    @deploy
    def flow(flow):
        flow.step(a)
        try:
            flow.step(b)
        except JobCancelled:
            flow.step(undo)

    run = flow.enqueue()
    delayq.allow_failures(ValueError, StepFailed)
    delayq.run()
    run.replay()
    run.cancel()
    delayq.run()
    assert "undo" in calls


def test_an_atomic_step_that_stops_for_the_cancel_rolls_back_and_raises(delayq, undoing, step):
    work = step("work", lambda: cancel_own_run() or current_job().is_cancelled, atomic=True)
    run = undoing(lambda flow: flow.step(work)).enqueue()

    delayq.advance(minutes=1)

    assert (run.state, effects()) == ("cancelled", ["reserve", "check", "release"])


def test_a_message_to_a_run_that_is_cancelled_before_its_start_is_logged(delayq, caplog):
    run = deploy(lambda flow: flow.receive("paid", timeout=None)).enqueue()
    assert run.send("paid", 1)

    run.cancel()
    delayq.run()

    assert "without receiving 1 message that it had accepted: paid" in caplog.text


def test_a_run_whose_record_step_job_was_cancelled_can_still_be_cancelled(delayq, step):
    later = step("later", delay=60)
    run = deploy(lambda flow: flow.step(later)).enqueue()
    delayq.run()
    get_job(JobRecord.objects.get(task__endswith="record_step").pk).cancel()
    delayq.advance(days=1)

    run.cancel()
    delayq.run()

    assert run.state == "succeeded"
