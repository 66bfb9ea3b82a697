"""Tasks that tell what context they ran in."""

import asyncio
import os
import threading
import time

from asgiref.sync import sync_to_async
from django.db import connection
from django.dispatch import receiver
from django.utils import timezone, translation
from opentelemetry import baggage, trace

from django_delayq import Retry, RetryAfter, current_job, delayed_task, signals
from tests.core.hooks.hooks import tenant
from tests.project.journal import note
from tests.project.models import Effect


def surroundings():
    return [tenant.get(), translation.get_language(), timezone.get_current_timezone_name()]


@delayed_task(retry=0)
def look():
    return surroundings()


@delayed_task(retry=0)
async def alook():
    await asyncio.sleep(0)
    return surroundings()


@delayed_task
def speak():
    return [translation.gettext("Monday"), timezone.localtime().utcoffset().total_seconds()]


@delayed_task(retry=Retry(1, backoff=0))
def look_until(succeed_on):
    note("ran", label=surroundings())
    if current_job().attempt < succeed_on:
        raise ConnectionError("not yet")


@delayed_task
def delegate():
    return look.enqueue().id


def chosen():
    with connection.cursor() as cursor:
        cursor.execute("SELECT tenant FROM chosen")
        return [cursor.fetchone()[0], tenant.get(), connection.in_atomic_block]


async def achosen():
    return await sync_to_async(chosen)()


QUERIES = [
    delayed_task(function, name=f"{function.__name__}.{atomic}", atomic=atomic, retry=0)
    for function in (chosen, achosen)
    for atomic in (False, True)
]


@receiver(signals.job_started)
def note_start(sender, **details):
    if sender in QUERIES or sender is write:
        note("started", label=tenant.get())


@delayed_task(atomic=True, retry=0)
def write(label):
    Effect.objects.create(label=label)


@delayed_task(retry=0)
async def aexplode():
    raise ValueError("boom")


@delayed_task(retry=0)
def quote_tenant():
    raise ValueError(f"refused {tenant.get()['api_token']}")


@delayed_task(retry=0, timeout=1)
def dawdle():
    while True:
        time.sleep(0.01)


@delayed_task(retry=0, timeout=1)
async def adawdle():
    await asyncio.Event().wait()


@delayed_task
def postpone():
    raise RetryAfter(3600)


@delayed_task
def leave_a_thread():
    """Python waits for it before it runs any exit handler, so the process has to be killed."""
    threading.Thread(target=threading.Event().wait, daemon=False).start()


def call_bank(card, headers, error):
    headers["Authorization"] = "-".join(["fetched", "later", "on"])
    try:
        raise OSError(f"sent {card} and {' '.join(headers.values())}")
    except OSError as cause:
        raise error from cause


@delayed_task(retry=0, secrets=["iban"])
def charge(email, iban, headers, declined=False):
    kind = PermissionError if declined else ConnectionError
    call_bank(iban, headers, kind(f"no charge for {email} on {iban}"))


@delayed_task(retry=0, secrets=["iban"])
async def refund(email, iban, headers):
    call_bank(iban, headers, ConnectionError(f"no refund for {email} on {iban}"))


@delayed_task
def read_baggage():
    with trace.get_tracer("shop").start_as_current_span("inner"):
        return baggage.get_baggage("plan")


@delayed_task
async def aread_baggage():
    return read_baggage()


@delayed_task(timeout=None)
def outstay():
    note("began")
    dawdle()


@delayed_task
def crash_once(iban):
    if current_job().attempt == 1:
        os._exit(1)
