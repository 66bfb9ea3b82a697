"""Tasks that leave something behind on their thread, and tasks that look for it."""

import asyncio
import decimal
import subprocess
import threading
from contextlib import suppress

from asgiref.local import Local
from django import urls
from django.contrib.auth.models import Group
from django.db import connections, transaction
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from django_delayq import delayed_task
from tests.project.troubles import wait_at_gate

request = Local()
per_thread = threading.local()


@receiver(connection_created)
def set_up_session(connection, **kwargs):
    if connection.vendor == "postgresql":
        connection.cursor().execute("SET statement_timeout = '1min'")


def _start_a_loop(name, fail=False):
    Group.objects.create(name=name)
    # This is what Playwright's sync API does after each call.
    per_thread.loop = asyncio.new_event_loop()
    asyncio._set_running_loop(per_thread.loop)
    if fail:
        raise ValueError("The page did not load.")
    return subprocess.Popen(["sleep", "120"]).pid


start_a_loop = delayed_task(_start_a_loop, name="start_a_loop", retry=0)
start_a_loop_atomically = delayed_task(
    _start_a_loop, name="start_a_loop_atomically", retry=0, atomic=True
)


@delayed_task(retry=0)
def change_everything():
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    loop.close()
    request.user = "alice"
    urls.set_urlconf("tenant.urls")
    urls.set_script_prefix("/tenant/")
    decimal.getcontext().prec = 2
    transaction.set_autocommit(False)


@delayed_task(retry=0)
def describe_thread():
    loop = getattr(per_thread, "loop", None)
    with suppress(RuntimeError):
        loop = asyncio.get_event_loop()
    return {
        "loop": loop and repr(loop),
        "user": getattr(request, "user", None),
        "urls": [urls.get_urlconf(), urls.get_script_prefix()],
        "precision": decimal.getcontext().prec,
        "autocommit": transaction.get_autocommit(),
        "has database": Group.objects.count() >= 0,
    }


@delayed_task(retry=0)
def execute(alias, statement):
    with connections[alias].cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


@delayed_task(retry=0)
def print_and_wait(text):
    print(text)
    wait_at_gate("never opens")
