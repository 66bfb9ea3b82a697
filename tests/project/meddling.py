"""Tasks that reach into the process that runs them."""

import asyncio
import logging
import multiprocessing
import os
import sys
import time

from django.db import connections

from django_delayq import delayed_task
from tests.project.journal import note


@delayed_task(retry=0)
def keep_the_log_locked():
    """What a timeout does when it lands just after logging has taken a handler's lock."""
    [handler] = logging.getLogger("django_delayq").handlers
    handler.acquire()
    while True:
        time.sleep(0.01)


@delayed_task(retry=0, timeout=10)
def terminate_a_fork():
    process = multiprocessing.get_context("fork").Process(target=time.sleep, args=(120,))
    process.start()
    process.terminate()
    process.join()
    return process.exitcode


@delayed_task(retry=0, timeout=30)
def use_a_pool(start_method):
    with multiprocessing.get_context(start_method).Pool(2) as pool:
        return pool.map(abs, [-1, -2, -3])


@delayed_task(retry=0, timeout=10)
def exit_in_a_fork():
    if not (pid := os.fork()):
        sys.exit(7)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@delayed_task(retry=0, timeout=10)
async def aexit_in_a_fork():
    return exit_in_a_fork()


@delayed_task(retry=0)
async def block_the_loop():
    note("blocking")
    time.sleep(120)


@delayed_task(retry=0)
async def yield_once():
    await asyncio.sleep(0)


@delayed_task(retry=0)
async def cancel_all_others():
    for task in asyncio.all_tasks() - {asyncio.current_task()}:
        task.cancel()


@delayed_task(retry=0)
async def start_tasks_eagerly():
    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)


@delayed_task(retry=0)
async def never_yield():
    note("ran")


@delayed_task(retry=0)
def begin_by_hand(alias):
    connections[alias].cursor().execute("BEGIN")


@delayed_task(retry=0)
def tangle_and_fail(options):
    options["self"] = options
    raise ValueError("tangled")
