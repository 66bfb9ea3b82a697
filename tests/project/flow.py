"""Tasks with limits and prerequisites, for the tests of real workers."""

import asyncio
import os
import signal
import time

from django_delayq import current_job, delayed_task
from tests.project.journal import note
from tests.project.troubles import wait_at_gate


@delayed_task(rate_limit="5/s")
def five_a_second(label):
    note("limited", label=label)


@delayed_task(rate_limit="1/h")
def hourly_at_most(label):
    note("limited", label=label)


@delayed_task(concurrency=1)
def one_at_a_time(label, gate=None):
    note("entered", label=label)
    if gate:
        wait_at_gate(gate, label)
    time.sleep(0.002)
    note("left", label=label)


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
