"""Tasks with limits and prerequisites, for the tests of real workers."""

import asyncio
import ctypes
import os
import signal
import time
from pathlib import Path

from django_delayq import RetryAfter, current_job, delayed_task
from tests.project.journal import VARIABLE, Journal, note
from tests.project.troubles import wait_at_gate


@delayed_task(rate_limit="5/s")
def five_a_second(label):
    note("limited", label=label)


@delayed_task(rate_limit="1/h")
def hourly_at_most(label):
    note("limited", label=label)


@delayed_task(group_rate_limit="3/s")
def webhook(label, hold=0):
    if hold:
        raise RetryAfter(hold, group=True)
    note("limited", label=label)


@delayed_task(concurrency=1)
def one_at_a_time(label, gate=None):
    note("entered", label=label)
    if gate:
        wait_at_gate(gate, label)
    time.sleep(0.002)
    note("left", label=label)


@delayed_task(concurrency=1, retry=0)
def keep_the_slot(how):
    """The first attempt never ends by itself. Later ones say whether its process is still there."""
    if earlier := Journal(Path(os.environ[VARIABLE])).entries("entered"):
        from tests.support.workers import is_running

        return is_running(earlier[0]["pid"])
    note("entered", label=how)
    # PyDLL, unlike CDLL, keeps the GIL during the call.
    (ctypes.PyDLL if how == "holding the GIL" else ctypes.CDLL)(None).sleep(120)
    return None


@delayed_task(concurrency=1, retry=0)
def alone_at_gate(gate):
    wait_at_gate(gate, gate)


@delayed_task(keep_result=0)
def leave_no_trace():
    wait_at_gate("never")


@delayed_task(concurrency=3)
async def three_at_a_time(label):
    note("entered", label=label)
    await asyncio.sleep(0.01)
    note("left", label=label)


@delayed_task(concurrency=1)
def crash_if(crash):
    note("entered", label=crash)
    if crash:
        os.kill(os.getpid(), signal.SIGKILL)


@delayed_task
def add(number=0):
    note("ran", label=number)
    return number + sum(current_job().results())


@delayed_task(queue="mail")
async def add_by_mail():
    return sum(await current_job().aresults())


@delayed_task(keep_result=0)
def add_and_forget(number=0):
    note("sum", label=number + sum(current_job().results()))
    return number


@delayed_task(rate_limit="100000/s", concurrency=1000)
def within_wide_limits(label, gate=None):
    if gate:
        wait_at_gate(gate, label)
    note("limited", label=label)
