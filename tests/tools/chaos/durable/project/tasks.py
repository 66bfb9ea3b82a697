import os
import random
import secrets
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import transaction
from django.db.models import F
from django.dispatch import receiver

from django_delayq import (
    Fatal,
    JobCancelled,
    Retry,
    StepFailed,
    current_job,
    delayed_task,
    delayed_workflow,
)
from django_delayq.signals import job_dead
from tests.tools.chaos.durable.plans import Step, plan_of
from tests.tools.chaos.durable.project.models import Counter, Deed
from tests.tools.chaos.ledger import LINGER_VARIABLE, note
from tests.tools.chaos.timeline import LEASE

# The faults evict from, and pause, the queues with these names.
HOME, AWAY = "plain", "atomic"
PATIENT = Retry(1000, backoff=0.1, cap=1)


def write(label, step, detail=None):
    note("step", label=label, step=step, job_id=current_job().id)
    Deed.objects.create(label=label, step=step, detail=detail, release=settings.RELEASE)
    if not label.startswith("order"):
        return
    # The worker that is about to be cut off stays in this step while another takes the run over.
    with suppress(KeyError, FileNotFoundError):
        Path(os.environ[LINGER_VARIABLE]).unlink()
        time.sleep(3 * LEASE)
    # Without slow steps, a kill would hardly ever land just before a commit, or just after it.
    fate, pause = random.random(), partial(time.sleep, random.uniform(0.05, 0.3))
    if fate < 0.02:
        pause()
    elif fate < 0.04:
        transaction.on_commit(pause)


def atomic_task(step, **options):
    """A task that makes one write, and does nothing else."""

    def function(label, detail=None):
        write(label, step, detail)

    return delayed_task(name=step.value, atomic=True, retry=PATIENT, **{"queue": HOME, **options})(
        function
    )


removed, added, undo, close = map(atomic_task, (Step.REMOVED, Step.ADDED, Step.UNDO, Step.CLOSE))
follow_up, sequel = map(atomic_task, (Step.FOLLOW_UP, Step.SEQUEL))
ship, release = map(atomic_task, (Step.SHIP, Step.RELEASE))


@delayed_task(queue=HOME, atomic=True, retry=PATIENT)
def reserve(label):
    write(label, Step.RESERVE, reservation := secrets.token_hex(4))
    return reservation


@delayed_task(queue=HOME, retry=PATIENT)
async def asynchronous(label):
    await sync_to_async(write)(label, Step.ASYNC, current_job().id)


@delayed_task(queue=HOME, atomic=True, retry=PATIENT)
def flaky(label):
    write(label, Step.FLAKY)
    if current_job().attempt == 1:
        note("stumble")
        raise ConnectionError("The write must be rolled back, and the step tried again.")


@delayed_task(queue=HOME, atomic=True, retry=PATIENT)
def doomed(label):
    write(label, Step.DOOMED)
    raise Fatal("The write must be rolled back, and the body told.")


@delayed_task(queue=HOME, atomic=True, retry=PATIENT)
def enqueuing(label):
    follow_up.enqueue(label)
    write(label, Step.ENQUEUING)


EXTRAS = {
    Step.ELSEWHERE: atomic_task(Step.ELSEWHERE, queue=AWAY),
    Step.LIMITED: atomic_task(Step.LIMITED, concurrency=4),
    Step.ASYNC: asynchronous,
    Step.FLAKY: flaky,
    Step.DOOMED: doomed,
    Step.ENQUEUING: enqueuing,
}


# It has no retries to spare, since a fault must not count as the body's own error.
@delayed_workflow(queue=HOME)
def order(flow, label):
    plan = plan_of(label)
    seen = {"reservation": None, "has_failed": False, "received": [], "has_timed_out": False}
    try:
        seen["reservation"] = flow.step(reserve, label)
        if settings.RELEASE == 1:
            flow.step(removed, label)
        if plan.extra:
            try:
                flow.step(EXTRAS[plan.extra], label)
            except StepFailed:
                seen["has_failed"] = True
        if plan.sleep:
            flow.sleep(plan.sleep)
        if plan.is_cancelled:
            flow.receive("nothing", timeout=None)
        for _ in range(plan.messages):
            if not (message := flow.receive("paid", timeout=plan.timeout)):
                seen["has_timed_out"] = True
                break
            seen["received"].append(message.value)
    except JobCancelled:
        flow.step(undo, label)
    flow.step(close, label, seen)
    if settings.RELEASE == 2:
        flow.step(added, label)


@delayed_workflow(queue=HOME)
def race(flow, label, deadline):
    if payment := flow.receive("paid", timeout=deadline):
        flow.step(ship, label, payment.value)
    else:
        flow.step(release, label)


@delayed_task(queue=HOME)
def change_every_row(size):
    process, attempt = psutil.Process(), secrets.token_hex(4)

    def change(rows):
        Counter.objects.filter(pk__in=[row.pk for row in rows]).update(changes=F("changes") + 1)
        memory = process.memory_info().rss
        note("chunk", attempt=attempt, pid=process.pid, last_row=rows[-1].pk, memory=memory)
        # So that many kills land between the write and its commit.
        time.sleep(0.005)

    note("total", total=current_job().for_each(Counter.objects.all(), change, size))


@receiver(job_dead)
def note_death(job, error, **kwargs):
    if job.task in (order.name, race.name):
        note("dead", label=job.args[0], error=repr(error))
