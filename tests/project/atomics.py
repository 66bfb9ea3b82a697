"""Atomic tasks that write a row and enqueue a job, and then end as they are told."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from asgiref.sync import sync_to_async
from django.db import DatabaseError, connections, transaction

from django_delayq import RetryAfter, current_job, delayed_task
from tests.project.journal import note
from tests.project.models import Effect
from tests.project.tasks import cancel_unpaid, mark
from tests.project.troubles import gate_path, wait_at_gate

ALIASES = ("default", "postgres", "mysql")
KINDS = ("sync", "async")


def _fail():
    raise ValueError("boom")


def _swallow_an_orm_error(alias):
    with suppress(DatabaseError):
        Effect.objects.using(alias).create(label=None)


def _swallow_a_raw_error(alias):
    with suppress(DatabaseError), connections[alias].cursor() as cursor:
        cursor.execute("SELECT * FROM nowhere")


def _dawdle(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(0.01)


def _add_hook(alias, ending):
    """Before the enqueue, so that this hook comes between the commit and the send."""
    hooks = {
        "hook raises": _fail,
        "hook waits": partial(wait_at_gate, "hook"),
        "hook dawdles": partial(_dawdle, 2.5),
    }
    if ending in hooks:
        transaction.on_commit(hooks[ending], alias)


def _end(alias, ending):
    match ending:
        case "raise":
            _fail()
        case "postpone":
            raise RetryAfter(3600)
        case "swallow an ORM error":
            _swallow_an_orm_error(alias)
        case "swallow a raw error":
            _swallow_a_raw_error(alias)
    return current_job().attempt


def _declare(alias):
    options = {"atomic": True if alias == "default" else alias, "retry": 0}

    @delayed_task(name=f"write_to_{alias}", **options)
    def write(ending="return", gate=None):
        label = current_job().id
        _add_hook(alias, ending)
        Effect.objects.using(alias).create(label=label)
        mark.enqueue(label)
        note("wrote", label=label)
        while gate and not gate_path(gate).exists():
            time.sleep(0.01)
        return _end(alias, ending)

    @delayed_task(name=f"awrite_to_{alias}", **options)
    async def awrite(ending="return", gate=None):
        label = current_job().id
        await sync_to_async(_add_hook)(alias, ending)
        await Effect.objects.using(alias).acreate(label=label)
        await mark.aenqueue(label)
        note("wrote", label=label)
        while gate and not gate_path(gate).exists():
            await asyncio.sleep(0.01)
        return await sync_to_async(_end)(alias, ending)

    return {(alias, "sync"): write, (alias, "async"): awrite}


WRITERS = {key: task for alias in ALIASES for key, task in _declare(alias).items()}


@delayed_task(atomic=True, retry=0)
async def enqueue_without_awaiting():
    mark.enqueue("plain")


@delayed_task(atomic="postgres", retry=0)
def operate_and_fail(order_id):
    mark.enqueue("on the task's database")
    mark.using(database="default").enqueue("on another database")
    cancel_unpaid.by_key(order_id).cancel()
    _fail()
