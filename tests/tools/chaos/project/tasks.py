import os
import random
import time
from contextlib import contextmanager
from pathlib import Path

from django.dispatch import receiver

from django_delayq import Fatal, Retry, RetryAfter, current_job, delayed_task
from django_delayq.exceptions import JobNotFound
from django_delayq.signals import job_dead
from tests.tools.chaos.ledger import LINGER_VARIABLE, follow_up_label, note, tick_label
from tests.tools.chaos.limits import GROUP_STARTS_A_SECOND, STARTS_A_SECOND
from tests.tools.chaos.project.models import Effect
from tests.tools.chaos.timeline import LEASE

AMPLE = Retry(1000, backoff=0.1, cap=1)
GROUP_RATE = f"{GROUP_STARTS_A_SECOND}/s"


class Stumble(Exception):
    pass


class Doom(Fatal):
    pass


@contextmanager
def attempt(label, may_linger=False):
    job = current_job()
    began = note("start", label=label, job_id=job.id)
    if job.prerequisites:
        note("results", label=label, results=results_or_none(job))
    luck = random.Random(label)
    if may_linger and is_told_to_linger():
        while note("alive", label=label, began=began) < began + 3 * LEASE:
            time.sleep(0.05)
    try:
        yield luck
    except RetryAfter as error:
        note("hold", label=label, began=began, seconds=error.delay)
        raise
    # Without slow attempts, a kill would hardly ever land between a write and its commit.
    if luck.random() < 0.05:
        job.progress(1, 2, label)
        time.sleep(luck.uniform(0.05, 0.4))
    note("finish", label=label, began=began)


def is_told_to_linger():
    try:
        Path(os.environ[LINGER_VARIABLE]).unlink()
    except (KeyError, FileNotFoundError):
        return False
    return True


def results_or_none(job):
    try:
        return job.results()
    except JobNotFound:
        # A retry would hide it from the judge.
        return None


@delayed_task(queue="plain", retry=AMPLE)
def plain(label):
    with attempt(label):
        return label


@delayed_task(queue="atomic", retry=AMPLE, atomic=True)
def atomic(label):
    with attempt(label) as luck:
        follow_up_id = plain.enqueue(follow_up_label(label)).id if luck.random() < 0.25 else ""
        Effect.objects.create(label=label, follow_up_id=follow_up_id)
        if luck.random() < 0.03 and current_job().attempt == 1:
            raise Stumble("The effect and the follow-up must be rolled back.")
        return label


@delayed_task(queue="plain", retry=AMPLE, rate_limit=f"{STARTS_A_SECOND}/s")
def paced(label):
    with attempt(label):
        return label


@delayed_task(queue="atomic", retry=AMPLE, concurrency=1)
def exclusive(label):
    with attempt(label, may_linger=True) as luck:
        # Long enough for a second job of the group to be caught beside it.
        time.sleep(0.02)
        if luck.random() < 0.03 and current_job().attempt == 1:
            raise Stumble("The slot must be given up.")
        return label


def call_a_tenant(label, may_linger=False):
    """Some fail once, some hold their group, and some become dead letters."""
    with attempt(label, may_linger) as luck:
        time.sleep(0.01)
        fate = luck.random()
        if fate < 0.1 and current_job().attempt == 1:
            raise RetryAfter(luck.uniform(1, 3), group=True)
        if fate < 0.18 and current_job().attempt == 1:
            raise Stumble("A later job of an ordered group must wait for the retry.")
    if fate > 0.95:
        raise Doom


@delayed_task(queue="plain", retry=AMPLE, group_rate_limit=GROUP_RATE, ordered=True)
def ordered(label):
    call_a_tenant(label, may_linger=True)


@delayed_task(queue="atomic", retry=AMPLE, group_rate_limit=GROUP_RATE)
def metered(label):
    call_a_tenant(label)


@delayed_task(queue="atomic", retry=AMPLE, atomic=True)
def sequel(label):
    Effect.objects.create(label=label, follow_up_id="")


@delayed_task(queue="atomic", retry=AMPLE, atomic=True)
def handler(call, dies):
    Effect.objects.create(label=f"{call} handler", follow_up_id="")


@delayed_task(queue="plain", retry=AMPLE, on_dead=handler)
def trial(call, dies):
    if dies:
        raise Doom


@delayed_task(queue="plain", every=0.5)
def periodic():
    job = current_job()
    note("tick", tick=job.due_at.timestamp(), job_id=job.id)


@delayed_task(queue="plain", retry=AMPLE)
def row_tick(key, version):
    job = current_job()
    tick = round(job.tick.timestamp() * 1000)
    note("row tick", key=key, tick=tick, version=version)
    with attempt(tick_label(key, tick), may_linger=True) as luck:
        fate = luck.random()
        if fate < 0.05 and job.attempt == 1:
            raise Stumble("The retry must not run beside the next tick.")
        # Long enough to be caught beside another tick that is being caught up.
        time.sleep(0.7 if fate < 0.06 else 0.02)
    if fate > 0.97:
        raise Doom


@receiver(job_dead)
def note_death(job, error, **kwargs):
    if not isinstance(error, Doom):
        note("dead", job_id=job.id, error=type(error).__name__)
