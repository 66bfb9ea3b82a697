"""Django's tasks. They can be declared only under the TASKS of conftest.py."""

import asyncio
import enum
import functools
import os
import threading
import time

from asgiref.sync import async_to_sync

from django_delayq import RetryAfter, current_job
from tests.backend.framework import signals, task
from tests.project.journal import VARIABLE, note
from tests.project.models import Effect

_BOTH_HAVE_LOOKED = threading.Barrier(2)


class Size(enum.IntEnum):
    LARGE = 3


class Declined(Exception):
    pass


def passing_through(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def with_rate(function):
    @functools.wraps(function)
    def wrapper(amount):
        return function(amount, 3)

    return wrapper


@task
def add(first, second=0):
    return first + second


@task
def echo(value=None):
    return value


@task(priority=7, queue_name="mail")
def greet(name):
    return f"Hello, {name}"


@task
async def double(number):
    await asyncio.sleep(0)
    return number * 2


@task
@passing_through
async def disguised(number):
    return (number, Size.LARGE)


@task
@with_rate
def convert(amount, rate):
    return amount * rate


@task
def explode(message="boom"):
    raise ValueError(message)


@task(takes_context=True)
def charge(context, order, password, iban=""):
    raise Declined(f"order {order}: {password} does not open {iban}")


@task(backend="patient")
def unstorable(kind):
    return {"set": {1}, "big": "x" * 2**20, "bytes": [b"\xff"]}[kind]


@task
def leave():
    raise SystemExit("Goodbye")


@task(takes_context=True)
def index_page(context, page_id):
    """Looks for a row and then adds it, as Wagtail's search index does on SQLite."""
    is_indexed = Effect.objects.filter(pk=page_id).exists()
    if context.attempt == 1:
        _BOTH_HAVE_LOOKED.wait(30)
    if not is_indexed:
        Effect.objects.create(pk=page_id)


@task
def load_page(page_id):
    return Effect.objects.get(pk=page_id).label


@task(backend="patient", takes_context=True)
def flaky(context, succeed_on):
    if context.attempt < succeed_on:
        raise ConnectionError(f"attempt {context.attempt} failed")
    return _seen_in(context)


@task(takes_context=True)
async def introspect(context, *args, **kwargs):
    return _seen_in(context)


def _seen_in(context):
    result = context.task_result
    return {
        "ids": [result.id, current_job().id],
        "attempt": context.attempt,
        "status": result.status,
        "call": [result.args, result.kwargs],
        "errors": [error.traceback.splitlines()[-1] for error in result.errors],
        "workers": result.worker_ids,
    }


@task(takes_context=True)
def hesitate(context):
    if context.attempt == 1:
        raise RetryAfter(0)


@task
def hang():
    while True:
        time.sleep(0.01)


@task(backend="ledger")
def book(label, fail=False):
    Effect.objects.create(label=label)
    if fail:
        raise Declined(label)


@task(backend="inline")
def local(value):
    return value


def _note_end(sender, task_result, **kwargs):
    if VARIABLE in os.environ:
        note("finished", result=task_result.id, status=task_result.status)


signals.task_finished.connect(_note_end)


@task
def has_job():
    return current_job() is not None


@task
async def ahas_job():
    return current_job() is not None


@task
def call_other_tasks():
    others = has_job, ahas_job.using(priority=1)
    called = [call() for other in others for call in (other.call, async_to_sync(other.acall))]
    return [*called, current_job() is not None]
