import asyncio
from datetime import timedelta
from decimal import Decimal

from django.utils import timezone

from django_delayq import (
    Fatal,
    Retry,
    RetryAfter,
    StepFailed,
    current_job,
    delayed_task,
    get_queue,
    signals,
)
from django_delayq.exceptions import SimulatedCrash
from django_delayq.worker.execution import invoke
from tests.workflows.conftest import OWN_JOB, deploy, effects, failing


@OWN_JOB
def test_each_step_runs_once_and_gives_its_result_on_every_wake(delayq, step, calls, options):
    price = step("price", lambda n: (Decimal("9.90") * n, {1, 2}), **options)
    seen = []

    @deploy
    def flow(flow, count):
        seen.append(flow.step(price, count))
        flow.sleep(60)
        return flow.step(price, count)

    run = flow.enqueue(2)
    delayq.advance(minutes=1)

    assert run.result() == (Decimal("19.80"), {1, 2})
    assert calls == [("price", 2)] * 2
    assert len(seen) > 1
    assert all(each == run.result() for each in seen)


def test_steps_without_a_wait_take_one_attempt_and_no_other_job(delayq, step):
    first, second = step("first", atomic=True), step("second")
    run = deploy(lambda flow: [flow.step(first), flow.step(second)]).enqueue()

    assert [job.id for job in delayq.run()] == [run.id]
    assert effects() == ["first", "second"]


def test_an_async_step_gives_its_result(delayq):
    @delayed_task
    async def double(number):
        await asyncio.sleep(0)
        return number * 2

    run = deploy(lambda flow: flow.step(double, 21)).enqueue()
    delayq.run()

    assert run.result() == 42


@OWN_JOB
def test_a_step_has_its_own_retries_and_one_id_of_its_own(delayq, step, options):
    began, attempts, fail = timezone.now(), [], failing(2, result="ok")

    def note():
        job = current_job()
        attempts.append((job.id, job.attempt, job.is_last_attempt, timezone.now() - began))
        return fail()

    flaky = step("flaky", note, retry=Retry(2, backoff=10), atomic=True, **options)
    run = deploy(lambda flow: flow.step(flaky)).enqueue()
    delayq.allow_failures(ValueError)
    delayq.run()
    assert run.state == "waiting"
    delayq.advance(hours=1)

    assert (run.result(), effects()) == ("ok", ["flaky"])
    [step_id] = {job_id for job_id, *_ in attempts}
    assert step_id != run.id
    assert [each[1:] for each in attempts] == [
        (1, False, timedelta(0)),
        (2, False, timedelta(seconds=10)),
        (3, True, timedelta(seconds=30)),
    ]


def test_a_step_that_asks_to_wait_spends_no_retry(delayq, step):
    wait = step("wait", failing(3, lambda _: RetryAfter(60), "ok"), retry=0)
    run = deploy(lambda flow: flow.step(wait)).enqueue()

    delayq.advance(minutes=3)

    assert run.result() == "ok"


def test_a_step_keeps_to_its_rate_limit(delayq, step, calls):
    limited = step("limited", rate_limit="1/m")
    flow = deploy(lambda flow: flow.step(limited))
    flow.enqueue(), flow.enqueue()

    delayq.advance(seconds=59)
    assert len(calls) == 1
    delayq.advance(seconds=2)
    assert len(calls) == 2


@OWN_JOB
def test_a_replay_goes_on_from_the_failed_step_under_the_same_id(delayq, step, calls, options):
    ids, fail = [], failing(1, Fatal, "ok")
    first = step("first")
    second = step("second", lambda: ids.append(current_job().id) or fail(), **options)
    run = deploy(lambda flow: flow.step(first) or flow.step(second)).enqueue()
    delayq.allow_failures(Fatal)
    delayq.run()
    assert run.info().error.type.endswith("StepFailed")
    assert "second failed: django_delayq.exceptions.Fatal: boom" in run.info().error.message
    assert [job.id for job in delayq.jobs(state="dead")] == [run.id]

    run.replay()
    delayq.run()

    assert (run.result(), calls) == ("ok", ["first", "second", "second"])
    assert ids[0] == ids[1]


@OWN_JOB
def test_a_failure_that_was_caught_is_raised_again_on_every_wake(delayq, step, calls, options):
    charge, remind = step("charge", failing(1), retry=0, **options), step("remind")

    @deploy
    def flow(flow):
        try:
            flow.step(charge)
        except StepFailed as failure:
            flow.sleep(60)
            flow.step(remind)
            return failure.error.type

    run = flow.enqueue()
    delayq.allow_failures(ValueError)
    delayq.advance(minutes=1)

    assert (run.result(), calls) == ("ValueError", ["charge", "remind"])
    assert delayq.jobs(state="dead") == []


def test_a_replay_does_not_repeat_a_failed_step_that_has_been_undone(delayq, step, calls):
    charge, undo = step("charge", failing(1), retry=0), step("undo")

    @deploy
    def flow(flow):
        try:
            flow.step(charge)
        finally:
            flow.step(undo)

    run = flow.enqueue()
    delayq.allow_failures()
    delayq.run()
    run.replay()
    delayq.run()

    assert (run.state, calls) == ("dead", ["charge", "undo"])


@OWN_JOB
def test_an_atomic_step_whose_result_cannot_be_carried_rolls_back(delayq, step, options):
    bad = step("bad", object, atomic=True, **options)
    run = deploy(lambda flow: flow.step(bad)).enqueue()
    delayq.allow_failures()
    delayq.run()

    assert (run.state, effects()) == ("dead", [])
    assert "cannot be carried" in run.info().error.message


def test_an_atomic_step_commits_its_enqueues_only_with_its_writes(delayq, step, calls):
    mail, fail = step("mail"), failing(1)
    both = step("both", lambda: mail.enqueue() and fail(), atomic=True)
    deploy(lambda flow: flow.step(both)).enqueue()
    delayq.allow_failures(ValueError)

    delayq.advance(hours=1)

    assert (calls.count("both"), effects()) == (2, ["both", "mail"])


def test_a_step_whose_job_is_cancelled_by_somebody_else_has_failed(delayq, step):
    later = step("later", delay=60)
    run = deploy(lambda flow: flow.step(later)).enqueue()
    delayq.run()
    [job] = get_queue().jobs("scheduled")

    job.cancel()
    delayq.allow_failures(StepFailed)
    delayq.run()

    assert "ended cancelled" in run.info().error.message


def test_a_step_with_no_retries_runs_once_if_the_body_raises_its_own_error(delayq, step, calls):
    s = step("charge", failing(99), retry=0)

    @deploy
    def flow(flow):
        try:
            flow.step(s)
        except StepFailed as e:
            raise RuntimeError("payment failed") from e

    flow.enqueue()
    delayq.allow_failures(ValueError, RuntimeError)
    delayq.advance(days=3)
    assert calls == ["charge"]


def test_an_atomic_steps_secret_result_survives_a_crash_after_its_commit(delayq, monkeypatch):
    real, crash = invoke.run_atomically, failing(1, SimulatedCrash)
    monkeypatch.setattr(invoke, "run_atomically", lambda *a: (real(*a), crash())[0])
    s = delayed_task(lambda: {"token": "hunter2-hunter2"}, name="s", atomic=True, queue="other")
    run = deploy(lambda flow: len(flow.step(s)), retry=0).enqueue()
    delayq.allow_failures(BaseException)
    delayq.advance(hours=1)
    assert run.state == "succeeded", run.info().error


@OWN_JOB
def test_only_the_run_is_announced_as_dead(delayq, step, options):
    charge, dead = step("charge", failing(1), retry=0, **options), []
    run = deploy(lambda flow: flow.step(charge)).enqueue()
    delayq.allow_failures()

    def note(job, **details):
        dead.append(job)

    signals.job_dead.connect(note)
    delayq.run()
    signals.job_dead.disconnect(note)

    assert dead == [run]
