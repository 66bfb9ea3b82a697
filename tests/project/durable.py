"""Tasks that can be cancelled while they run, and loops that go on after a crash."""

import asyncio
import time

from django_delayq import JobCancelled, current_job, delayed_task
from tests.project.journal import note


@delayed_task
def until_cancelled():
    note("began")
    while not current_job().is_cancelled:
        time.sleep(0.005)
    note("noticed")
    return "half done"


@delayed_task
async def auntil_cancelled():
    note("began")
    while not current_job().is_cancelled:
        await asyncio.sleep(0.005)
    note("noticed")


@delayed_task
def catch_the_cancel():
    try:
        note("began")
        while True:
            time.sleep(0.005)
    except JobCancelled:
        note("caught")
