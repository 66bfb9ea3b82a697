"""A due job runs in its caller. These tests may not use the database, and eager mode needs none."""

from contextvars import ContextVar

import pytest
from django.utils import translation

from django_delayq import Retry, RetryAfter, current_job, delayed_task, get_job, get_queue, signals
from django_delayq.exceptions import DelayQError, JobFailed, SerializationError


def test_a_job_has_run_when_enqueue_returns(note, log):
    job = note.delay("a")

    assert log == ["a"]
    assert (job.state, job.result(), get_job(job.id).attempts) == ("succeeded", "a", 1)


def test_arguments_go_through_the_codec_as_in_production(note, log):
    with pytest.raises(SerializationError):
        note.enqueue(object())
    note.enqueue(given := [1])

    assert log == [given]
    assert log[0] is not given


def test_a_result_is_found_after_redis_has_dropped_it():
    task = delayed_task(lambda: 7, name="brief", keep_result=0)

    assert task.enqueue().result() == 7


@pytest.mark.parametrize("audit", ["all", "failures", "off"])
def test_a_tasks_own_audit_level_needs_no_table(audit):
    task = delayed_task(lambda: 7, name="audited", audit=audit, queue="other")

    assert task.enqueue().result() == 7


def test_the_tasks_own_exception_propagates_and_its_retry_waits(fail, log):
    with pytest.raises(ValueError, match=r"^boom$") as raised:
        fail.enqueue("boom")

    assert raised.traceback[-1].name == "fail"
    assert log == ["boom"]
    [retry] = get_queue().jobs("scheduled")
    assert retry.info().error.message == "boom"


def test_a_job_without_retries_is_a_dead_letter_that_can_be_replayed(fail, log):
    with pytest.raises(ValueError, match="fail"):
        fail.using(retry=0).enqueue()
    [job] = get_queue().jobs("dead")
    with pytest.raises(JobFailed):
        job.result()

    with pytest.raises(ValueError, match="fail"):
        job.replay()
    assert log == ["fail", "fail"]


def test_retries_without_a_delay_run_in_the_same_call(fail, log):
    with pytest.raises(ValueError, match="fail"):
        fail.using(retry=Retry(2, backoff=0)).enqueue()

    assert log == ["fail"] * 3


def test_the_last_attempts_error_is_raised_and_none_if_that_succeeds(caplog):
    @delayed_task(retry=Retry(2, backoff=0))
    def flaky(failures):
        if (attempt := current_job().attempt) <= failures:
            raise ValueError(f"try {attempt}")

    assert flaky.enqueue(2).state == "succeeded"
    assert [record.levelname for record in caplog.records] == ["ERROR", "ERROR"]
    with pytest.raises(ValueError, match=r"^try 3$"):
        flaky.enqueue(3)


def test_a_job_that_spends_all_its_retries_in_the_call_raises():
    @delayed_task(retry=2)
    def throttled():
        raise RetryAfter(0, spend=True) from ConnectionError()

    with pytest.raises(ConnectionError):
        throttled.enqueue()


def test_all_due_jobs_run_before_the_first_error_is_raised(fail, log, caplog):
    with pytest.raises(ValueError, match=r"^a$"):
        fail.enqueue_many([("a",), ("b",)])

    assert log == ["a", "b"]
    assert "ValueError: b" in caplog.text
    assert "ValueError: a" not in caplog.text


def test_a_failure_can_stay_out_of_the_caller_as_on_a_worker(fail, configure, caplog):
    configure(EAGER_PROPAGATES=False)

    retried, dead = fail.enqueue("a"), fail.using(retry=0).enqueue("b")

    assert (retried.state, dead.state) == ("scheduled", "dead")
    assert [record.levelname for record in caplog.records] == ["ERROR", "ERROR"]
    assert "the job is now dead: ValueError: b" in caplog.text
    assert "raise ValueError(label)" in caplog.text
    with pytest.raises(JobFailed, match="ValueError: b"):
        dead.result()


@pytest.mark.parametrize("propagates", [True, False])
def test_ctrl_c_stops_at_once(log, configure, propagates):
    configure(EAGER_PROPAGATES=propagates)

    @delayed_task
    def interrupted(label):
        log.append(label)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted.enqueue_many([("a",), ("b",)])
    assert log == ["a"]


def test_retry_after_is_no_failure():
    @delayed_task
    def later():
        raise RetryAfter(3600)

    assert later.enqueue().state == "scheduled"


def test_a_job_can_wait_for_a_job_that_it_enqueues(note):
    @delayed_task
    def outer():
        own = current_job().id
        inner = note.enqueue("inner").result()
        return inner, current_job().id == own

    assert tuple(outer.enqueue().result()) == ("inner", True)


def test_a_nested_call_runs_its_own_job_and_not_the_callers_next(note, log):
    @delayed_task
    def outer(label):
        note.enqueue(f"inside {label}")
        log.append(label)

    outer.enqueue_many([("a",), ("b",)])

    assert log == ["inside a", "a", "inside b", "b"]


def test_a_nested_jobs_exception_reaches_the_outermost_caller(fail):
    outer = delayed_task(lambda: fail.enqueue("inner"), name="outer")

    with pytest.raises(ValueError, match="inner"):
        outer.enqueue()


def test_a_long_chain_of_jobs_does_not_overflow_the_stack(log):
    @delayed_task
    def count_down(number):
        log.append(number)
        if number:
            count_down.enqueue(number - 1)

    count_down.enqueue(150)

    assert log == list(range(150, -1, -1))


def test_a_task_that_enqueues_itself_without_end_is_stopped(monkeypatch):
    monkeypatch.setattr("django_delayq.worker.in_process.eager_worker._MAX_ROUNDS", 2)

    @delayed_task
    def endless():
        endless.enqueue()

    with pytest.raises(DelayQError, match="enqueue itself without end"):
        endless.enqueue()


def test_a_job_that_waits_for_its_own_slot_fails_at_once():
    @delayed_task(concurrency=1)
    def alone(is_outer):
        if is_outer:
            alone.enqueue(False).result()

    with pytest.raises(DelayQError, match="has not ended"):
        alone.enqueue(True)


def test_dependents_run_with_their_prerequisites_results(note):
    gather = delayed_task(lambda: current_job().results(), name="gather", queue="a-first")
    done, timer = note.enqueue("done"), note.using(delay=3600).enqueue("timer")

    assert gather.using(after=done).enqueue().result() == ["done"]
    waiting = gather.using(after=[done, timer]).enqueue()
    assert waiting.state == "waiting"
    timer.reschedule(delay=0)
    assert (waiting.state, waiting.result()) == ("succeeded", ["done", "timer"])


def test_a_paused_queue_runs_its_jobs_when_it_is_resumed(note, log):
    get_queue().pause()
    job = note.enqueue("a")
    with pytest.raises(DelayQError, match="has not ended"):
        job.result()

    get_queue().resume()
    assert log == ["a"]


def test_signals_come_in_the_order_of_production(note, log):
    names = ["job_enqueued", "job_started", "job_succeeded"]
    receivers = {name: lambda name=name, **_: log.append(name) for name in names}
    for name, receiver in receivers.items():
        getattr(signals, name).connect(receiver, sender=note)

    note.enqueue("task")

    assert log == ["job_enqueued", "job_started", "task", "job_succeeded"]


def test_a_job_has_the_context_that_hooks_carry_and_no_other():
    unhooked = ContextVar("unhooked", default=None)

    @delayed_task
    def look():
        seen = translation.get_language(), unhooked.get()
        translation.activate("fr")
        return list(seen)

    unhooked.set("the caller's")
    with translation.override("de"):
        assert look.enqueue().result() == ["de", None]
        assert translation.get_language() == "de"


def test_progress_is_kept():
    task = delayed_task(lambda: current_job().progress(1, 2), name="slow")

    assert task.enqueue().info().progress.done == 1


@pytest.fixture
def sold_out():
    @delayed_task(expected=(KeyError,))
    def sold_out():
        raise KeyError("seat")

    return sold_out


def test_an_expected_error_discards_the_job_and_propagates(sold_out):
    with pytest.raises(KeyError, match="seat"):
        sold_out.enqueue()

    stats = get_queue().stats()
    assert (stats.scheduled, stats.dead) == (0, 0)


def test_an_expected_error_is_not_logged_and_reaches_no_other_call(sold_out, configure, caplog):
    timer = sold_out.using(delay=3600).enqueue()
    timer.reschedule(delay=0)
    configure(EAGER_PROPAGATES=False)
    job = sold_out.enqueue()

    assert (timer.state, job.state, caplog.records) == ("discarded", "discarded", [])
    with pytest.raises(JobFailed, match="seat"):
        job.result()


def test_a_logged_traceback_masks_secrets(configure, caplog):
    configure(EAGER_PROPAGATES=False)

    @delayed_task
    def log_in(password):
        raise ValueError(f"wrong: {password}")

    log_in.enqueue("hunter2hunter2")

    assert f'Traceback (most recent call last):\n  File "{__file__}"' in caplog.text
    assert "hunter2" not in caplog.text


def test_a_spent_retry_is_raised_only_if_none_is_left():
    @delayed_task
    def throttled():
        raise RetryAfter(3600, spend=True)

    assert throttled.using(retry=1).enqueue().state == "scheduled"
    with pytest.raises(RetryAfter):
        throttled.using(retry=0).enqueue()


def test_a_finished_job_still_has_its_arguments(note):
    assert note.enqueue("a").info().args == ("a",)
