"""Tasks that end by a group, an expected error or a spent retry, or enqueue their successor."""

import asyncio
import os
import signal
import time

from django.dispatch import receiver

from django_delayq import Retry, RetryAfter, current_job, delayed_task, signals
from tests.project.journal import note
from tests.project.models import Effect


class SoldOut(Exception):
    pass


async def _raise(error):
    raise error


async def _in_task_group(*errors):
    async with asyncio.TaskGroup() as tasks:
        for error in errors:
            tasks.create_task(_raise(error))


@delayed_task(retry=Retry(1, backoff=0, on=OSError))
async def fetch(password):
    await _in_task_group(ConnectionError(f"refused {password}"), TimeoutError(password))


@delayed_task(expected=SoldOut, atomic=True, keep_result=0)
async def reserve(password):
    await Effect.objects.acreate(label="reserved")
    await _in_task_group(SoldOut(f"no seat for {password}"))


@delayed_task(retry=3)
def upload(password):
    note("uploading", label=current_job().is_last_attempt)
    try:
        raise ConnectionRefusedError(f"throttled {password}")
    except OSError as error:
        raise RetryAfter(0, spend=True) from error


@receiver(signals.job_failed, sender=reserve)
@receiver(signals.job_dead, sender=upload)
def report(job, error, **details):
    note("heard", label=[type(error).__name__, *job.info().args])


@delayed_task(retry=Retry(1, backoff=0), timeout=2)
def poll(trouble):
    poll.using(key=trouble, delay=3600).enqueue(trouble)
    if current_job().attempt > 1:
        return
    if trouble == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    while trouble == "hang":
        time.sleep(0.01)
    raise RetryAfter(0) if trouble == "postpone" else ConnectionError
