"""A task that a job calls as a function is not that job."""

import asyncio
import functools
import logging

import pytest
from asgiref.sync import async_to_sync, sync_to_async

from django_delayq import JobLogFilter, current_job, delayed_task


def job_id():
    job = current_job()
    return job and job.id


def passing_through(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


@delayed_task
def look():
    return job_id()


@delayed_task
async def alook():
    await asyncio.sleep(0)
    return job_id() or await sync_to_async(job_id)()


@delayed_task
@passing_through
async def alook_in_disguise():
    return job_id()


@delayed_task
def refuse():
    raise LookupError


@delayed_task
def call_itself(depth):
    return [job_id(), *(call_itself(depth - 1) if depth else ())]


@delayed_task
def log_a_line():
    record = logging.makeLogRecord({})
    JobLogFilter().filter(record)
    return record.job_id


@delayed_task
async def look_in_every_async_way():
    async def helper():
        return job_id()

    in_tasks = await asyncio.gather(alook(), helper(), alook_in_disguise())
    in_threads = [await asyncio.to_thread(look), await sync_to_async(look)()]
    return [*in_tasks, *in_threads, await alook(), job_id()]


def test_a_plain_call_has_no_job_and_a_helper_function_has_its_callers(delayq, declare):
    def call_them():
        with pytest.raises(LookupError):
            refuse()
        tasks = look(), look.using(priority=1)(), async_to_sync(alook)()
        return [*tasks, job_id(), look.__wrapped__()]

    job = declare(then=call_them).enqueue()
    delayq.advance(seconds=1)

    assert job.result() == [None, None, None, job.id, job.id]


def test_an_awaited_task_has_no_job_while_its_caller_keeps_its_own(delayq):
    job = look_in_every_async_way.enqueue()
    delayq.advance(seconds=1)

    assert job.result() == [None, job.id, None, None, None, None, job.id]


def test_a_task_that_calls_itself_has_its_job_only_once(delayq):
    job = call_itself.enqueue(2)
    delayq.advance(seconds=1)

    assert job.result() == [job.id, None, None]


def test_a_plain_calls_log_lines_still_name_the_job_that_made_it(delayq, declare):
    job = declare(then=log_a_line).enqueue()
    delayq.advance(seconds=1)

    assert job.result() == job.id
