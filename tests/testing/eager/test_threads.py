"""Each caller runs its own jobs, in any thread and from async code."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from asgiref.sync import async_to_sync

from django_delayq import delayed_task
from django_delayq.core.runtime_context import waiting_for_result
from tests.project.models import Effect


def test_each_thread_runs_its_own_job_and_gets_its_own_error():
    @delayed_task
    def fail_here(label):
        raise ValueError(label, threading.get_ident())

    def request(label):
        with pytest.raises(ValueError, match=str(label)) as raised:
            fail_here.enqueue(label)
        return raised.value.args == (label, threading.get_ident())

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(request, range(40)))


def test_a_task_can_wait_for_a_thread_that_enqueues(note):
    @delayed_task
    def outer():
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(lambda: note.enqueue("inner").result()).result()

    assert outer.enqueue().result() == "inner"


def test_result_waits_for_a_job_that_another_thread_runs(monkeypatch):
    started, may_end = threading.Event(), threading.Event()

    @delayed_task(delay=3600)
    def slow():
        started.set()
        return may_end.wait(60)

    job = slow.enqueue()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(job.reschedule, delay=0)
        assert started.wait(60)
        monkeypatch.setattr("django_delayq.api.job.time.sleep", lambda seconds: may_end.set())
        assert job.result() is True


def test_result_returns_what_another_thread_finishes_just_after_it_was_read():
    started, may_end = threading.Event(), threading.Event()

    @delayed_task(delay=3600)
    def slow():
        started.set()
        return may_end.wait(60)

    def let_it_end(**details):
        may_end.set()
        running.result()

    job = slow.enqueue()
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(job.reschedule, delay=0)
        assert started.wait(60)
        waiting_for_result.connect(let_it_end)
        assert job.result() is True
    waiting_for_result.disconnect(let_it_end)


@pytest.mark.django_db
@pytest.mark.parametrize("is_async", [False, True])
def test_async_code_runs_jobs_in_the_tests_transaction(is_async, note):
    def count():
        return [Effect.objects.count(), note.enqueue("nested").result()]

    async def acount():
        await asyncio.sleep(0)
        return [await Effect.objects.acount(), await (await note.aenqueue("nested")).aresult()]

    task = delayed_task(acount if is_async else count, name="count")

    async def view():
        awaited, plain = await task.aenqueue(), task.enqueue()
        return await awaited.aresult(), await plain.aresult()

    Effect.objects.create()
    assert task.enqueue().result() == [1, "nested"]
    assert async_to_sync(view)() == ([1, "nested"], [1, "nested"])


def test_an_error_comes_out_of_aenqueue(fail):
    with pytest.raises(ValueError, match="fail"):
        asyncio.run(fail.aenqueue())
