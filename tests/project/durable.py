"""Tasks that can be cancelled while they run, and loops and workflows that outlast a crash."""

import asyncio
import os
import signal
import time

from django.conf import settings
from django.db import OperationalError, connections
from django.db.models import F, Value
from django.db.models.functions import Concat

from django_delayq import (
    JobCancelled,
    Retry,
    StepFailed,
    current_job,
    delayed_task,
    delayed_workflow,
    get_job,
)
from django_delayq.core import runtime
from tests.project.journal import note
from tests.project.models import Effect
from tests.project.tasks import mark
from tests.project.troubles import await_gate, gate_path, wait_at_gate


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


def _die():
    os.kill(os.getpid(), signal.SIGKILL)


def _wait_until_stopping():
    """Tasks have no public way to know that."""
    note("began")
    while not current_job()._attempt.watchdog.is_stopping:
        time.sleep(0.005)


def _change_rows(alias, then):
    """Add an x to each label, one row to a chunk, and call `then` with it before the commit."""
    rows = Effect.objects.using(alias)

    def change(chunk):
        [row] = chunk
        rows.filter(pk=row.pk).update(label=Concat(F("label"), Value("x")))
        note("changed", label=row.label)
        then(row)

    return current_job().for_each(rows.all(), change, 1)


@delayed_task(retry=0)
def loop_with_gate(alias, label):
    return _change_rows(alias, lambda row: row.label == label and wait_at_gate("gate"))


@delayed_task(retry=0)
def loop_into_a_stop(label):
    return _change_rows("default", lambda row: row.label == label and _wait_until_stopping())


@delayed_task(retry=0)
def loop_that_dies_in_every_second_chunk():
    job, seen = current_job(), []

    def die_in_the_second(row):
        if seen:
            while (
                progress := get_job(job.id).info().progress
            ) is None or progress.done < job.attempt:
                time.sleep(0.01)
            _die()
        seen.append(row)

    return _change_rows("default", die_in_the_second)


def _declare_write(alias):
    @delayed_task(name=f"step_on_{alias}", atomic=True if alias == "default" else alias, retry=0)
    def write(label, gate=None):
        Effect.objects.using(alias).create(label=label)
        mark.enqueue(label)
        note("wrote", label=label)
        if gate:
            wait_at_gate(gate)
        return label

    return write


WRITES = {alias: _declare_write(alias) for alias in settings.DATABASES}


@delayed_task(retry=0)
def tell_id(label):
    note("told", label=label, step=current_job().id)
    return label


@delayed_task(retry=Retry(1, backoff=0), timeout=1)
def never_end():
    wait_at_gate("never")


@delayed_task(retry=0)
def outlast_the_worker():
    _wait_until_stopping()


def _die_at(boundary):
    if current_job().attempt == 1:
        runtime.current.on_boundary = lambda reached: reached.startswith(boundary) and _die()


@delayed_workflow(retry=0)
def write_and_die(flow, alias, boundary):
    _die_at(boundary)
    return flow.step(WRITES[alias], boundary)


@delayed_workflow(retry=0)
def write_and_miss_the_reply(flow, alias):
    database = connections[alias]

    def commit():
        del database.commit
        database.commit()
        database.connection.close()
        note("missed the reply")
        raise OperationalError("The connection was lost.")

    def arm(reached):
        if reached.startswith("before committing"):
            runtime.current.on_boundary, database.commit = lambda reached: None, commit

    if current_job().attempt == 1:
        runtime.current.on_boundary = arm
    return flow.step(WRITES[alias], "once")


@delayed_workflow(retry=0)
def tell_and_die(flow, boundary):
    _die_at(boundary)
    return flow.step(tell_id, boundary)


@delayed_workflow(retry=0)
def write_at_gate(flow, alias):
    return flow.step(WRITES[alias], "first", "gate"), flow.step(WRITES[alias], "second")


@delayed_workflow(retry=0)
def survive_timeouts(flow):
    errors = []
    for step in never_end.using(retry=0), never_end:
        try:
            flow.step(step)
        except StepFailed as failed:
            errors.append(failed.error.type)
    return errors


@delayed_workflow(retry=0)
def undo_if_cancelled(flow, **options):
    try:
        flow.step(wait_at_gate.using(**options), "never", "stuck")
    except JobCancelled:
        flow.step(tell_id, "undone")


@delayed_workflow(retry=0)
def step_into_a_stop(flow):
    flow.step(outlast_the_worker)
    return flow.step(tell_id, "second")


@delayed_workflow(retry=0)
def await_payment(flow, timeout=None):
    flow.step(tell_id, "reserved")
    message = flow.receive("paid", timeout=timeout)
    return flow.step(tell_id, message.value if message else "timed out")


@delayed_workflow(retry=0)
def receive_and_linger(flow, timeout):
    message = flow.receive("paid", timeout=timeout)
    flow.receive("end", timeout=None)
    return message is not None


@delayed_task(retry=Retry(1, backoff=0), timeout=0.3)
def query_for_ever():
    note("began")
    with connections["mysql"].cursor() as cursor:
        while True:
            cursor.execute("SELECT SLEEP(0.2)")


@delayed_task(retry=0, timeout=0.3)
def hang():
    note("began")
    time.sleep(600)


@delayed_workflow(retry=Retry(1, backoff=0))
def outlast(flow, name):
    try:
        flow.step({"query": query_for_ever, "hang": hang}[name])
    except StepFailed as failure:
        return failure.error.type


@delayed_workflow(retry=0)
def undo_at_gate(flow):
    try:
        flow.sleep(3600)
    except JobCancelled:
        flow.step(wait_at_gate, "gate")


@delayed_task(retry=0)
def die_once_for(number):
    if not gate_path(f"died{number}").exists():
        gate_path(f"died{number}").touch()
        os.kill(os.getpid(), signal.SIGKILL)


@delayed_workflow(retry=0)
def die_in_each_step(flow):
    for number in range(6):
        flow.step(die_once_for, number)


@delayed_workflow
def await_gate_as_step(flow):
    flow.step(await_gate, "never")
