"""Tasks that hold a database connection until a gate opens. Any charge would make them dead."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from asgiref.sync import sync_to_async
from django.db import connections

from django_delayq import delayed_task
from tests.project.journal import note
from tests.project.troubles import gate_path


def query(alias):
    with connections[alias].cursor() as cursor:
        cursor.execute("SELECT 1")
    note("connected")


@delayed_task(retry=0)
def hold_connection(alias, gate=None):
    note("began")
    query(alias)
    while gate and not gate_path(gate).exists():
        time.sleep(0.05)


@delayed_task(retry=0)
async def ahold_connection(alias, gate=None):
    note("began")
    await sync_to_async(query)(alias)
    while gate and not gate_path(gate).exists():
        await asyncio.sleep(0.1)


@delayed_task(retry=0)
def query_from_own_thread(alias):
    """A thread that belongs to no job, like the worker's own."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(query, alias).result()


@delayed_task(retry=0)
def await_child(alias, queue, gate):
    hold_connection(alias, gate)
    return hold_connection.using(queue=queue).enqueue(alias).result()
