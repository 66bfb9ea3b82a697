"""What a task finds when it runs, and what becomes of its errors."""

import asyncio
import threading
import traceback
from contextvars import ContextVar

import pytest
from django.utils import timezone, translation

from django_delayq import (
    DelayQError,
    Fatal,
    JobFailed,
    Progress,
    Retry,
    current_job,
    delayed_task,
    signals,
)
from django_delayq.models import JobRecord
from tests.core.hooks.hooks import setting, trouble


def explode():
    raise ValueError("boom")


def test_an_exception_fails_the_test_at_its_moment_with_its_own_traceback(delayq, declare, log):
    began = timezone.now()
    job = declare("failing", explode, delay=10).enqueue("first")
    declare("later", delay=20).enqueue()

    with pytest.raises(ValueError, match="boom") as raised:
        delayq.advance(minutes=5)

    assert traceback.extract_tb(raised.tb)[-1].name == "explode"
    assert "attempt 1 of failing('first')" in raised.value.__notes__[0]
    assert ((timezone.now() - began).seconds, log) == (10, [("first", 10)])
    assert JobRecord.objects.get(pk=job.id).state == "scheduled"
    assert [ran.task for ran in delayq.advance(10)] == ["later"]


def test_allowed_failures_are_retried_without_jitter_and_end_as_a_dead_letter(delayq, declare, log):
    job = declare(then=explode, retry=Retry(3)).enqueue()
    delayq.allow_failures()

    ran = delayq.advance(days=1)

    assert [seconds for _, seconds in log] == [0, 60, 180, 420]
    assert [(seen.attempts, seen.error.message) for seen in ran][-1] == (4, "boom")
    assert [(seen.id, seen.state) for seen in delayq.jobs(state="dead")] == [(job.id, "dead")]
    with pytest.raises(JobFailed, match="boom"):
        job.result()
    assert job.replay() == "applied"
    assert len(delayq.run()) == 1


@pytest.mark.parametrize(
    ("allowed", "error"),
    [((), AssertionError), ((), KeyboardInterrupt), ((OSError,), Fatal), ((), SystemExit)],
)
def test_other_errors_still_fail_the_test(delayq, declare, allowed, error):
    def fail():
        raise error

    declare(then=fail).enqueue()
    delayq.allow_failures(*allowed)

    with pytest.raises(error):
        delayq.run()


def test_an_assertion_in_an_exception_group_still_fails_the_test(delayq, declare):
    def fail_as_a_task_group_does():
        raise ExceptionGroup("", [ConnectionError(), ExceptionGroup("", [AssertionError()])])

    declare(then=fail_as_a_task_group_does).enqueue()
    delayq.allow_failures()

    with pytest.raises(ExceptionGroup):
        delayq.run()


def test_failures_can_be_allowed_for_a_block(delayq, declare):
    declare(then=explode).enqueue()
    with delayq.allow_failures(ValueError):
        delayq.run()

    with pytest.raises(ValueError, match="boom"):
        delayq.advance(60)
    with pytest.raises(TypeError, match="exception classes"):
        delayq.allow_failures(True)


def test_a_task_has_the_tests_thread_and_nothing_of_its_context(delayq, declare):
    variable = ContextVar("variable", default="unset")

    def look_and_meddle():
        seen = threading.get_ident(), variable.get()
        variable.set("of a task")
        translation.activate("fr")
        timezone.activate("Asia/Tokyo")
        return seen

    jobs = declare(then=look_and_meddle).enqueue_many([()] * 2)
    variable.set("of the test")

    delayq.run()

    assert [job.result() for job in jobs] == [(threading.get_ident(), "unset")] * 2
    assert (variable.get(), current_job()) == ("of the test", None)
    assert (translation.get_language(), timezone.get_current_timezone_name()) == ("en-us", "UTC")


def test_a_job_runs_in_the_language_and_time_zone_of_its_caller(delayq, declare):
    task = declare(then=lambda: (translation.get_language(), timezone.get_current_timezone_name()))
    with translation.override("fr"), timezone.override("Asia/Tokyo"):
        abroad = task.enqueue()
    at_home = task.enqueue()

    with translation.override("de"):
        delayq.run()

    assert (abroad.result(), at_home.result()) == (("fr", "Asia/Tokyo"), ("en-us", "UTC"))


def test_an_async_tasks_exception_fails_the_test(delayq):
    @delayed_task
    async def failing():
        await asyncio.sleep(0.001)
        explode()

    failing.enqueue()

    with pytest.raises(ValueError, match="boom"):
        delayq.run()


def test_signals_are_sent_before_the_next_job_and_may_enqueue(delayq, declare, log):
    task, alert = declare(then=explode, retry=0), declare("alert")
    names = ["job_enqueued", "job_started", "job_failed", "job_dead"]

    def note(signal, job, **details):
        log.extend(name for name in names if getattr(signals, name) is signal)
        if signal is signals.job_dead:
            alert.enqueue(str(job.state))

    for name in names:
        getattr(signals, name).connect(note, sender=task)
    delayq.allow_failures()
    task.enqueue()

    delayq.run()

    assert log == [*names[:2], ("noted", 0), *names[2:], ("dead", 0)]


def test_progress_is_stored_without_a_thread_that_could_outlive_the_test(delayq, declare):
    def report_and_fail():
        current_job().progress(1, 2)
        explode()

    job, threads = declare(then=report_and_fail, retry=0).enqueue(), set(threading.enumerate())
    delayq.allow_failures()

    delayq.run()

    assert job.info().progress == Progress(1, 2)
    assert set(threading.enumerate()) <= threads


def test_waiting_for_a_result_raises_instead_of_hanging(delayq, declare):
    job = declare(then=lambda: 42).enqueue()

    with pytest.raises(DelayQError, match=r"runs only in delayq\.run"):
        job.result()
    with pytest.raises(TimeoutError):
        job.result(timeout=3600)
    delayq.run()
    assert job.result() == 42


def test_the_admin_shows_the_jobs_and_their_records(delayq, declare, admin_client):
    done, timer = declare("done").enqueue(), declare("timer", delay=60).enqueue()
    delayq.run()

    assert done.id in admin_client.get("/admin/django_delayq/jobrecord/").text
    assert timer.id in admin_client.get("/admin/django_delayq/joblist/?state=scheduled").text


def test_a_hook_that_fails_after_an_atomic_task_has_committed_fails_only_the_test(
    configure, delayq, declare, log
):
    configure(CONTEXT=["tests.core.hooks.hooks.TroubleHook"])
    with setting(trouble, "exit"):
        job = declare(atomic=True).enqueue()

    with pytest.raises(DelayQError, match="its writes are committed"):
        delayq.run()

    assert (job.state, len(log)) == ("succeeded", 1)
