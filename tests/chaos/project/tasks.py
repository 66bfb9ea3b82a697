import random
import time
from contextlib import contextmanager

from django.dispatch import receiver

from django_delayq import Retry, current_job, delayed_task
from django_delayq.signals import job_dead
from tests.chaos.ledger import follow_up_label, note
from tests.chaos.project.models import Effect

AMPLE = Retry(1000, backoff=0.1, cap=1)


class Stumble(Exception):
    pass


@contextmanager
def attempt(label):
    note("start", label=label, job_id=current_job().id)
    luck = random.Random(label)
    yield luck
    # Without slow attempts, a kill would hardly ever land between a write and its commit.
    if luck.random() < 0.05:
        time.sleep(luck.uniform(0.05, 0.4))
    note("finish", label=label)


@delayed_task(queue="plain", retry=AMPLE)
def plain(label):
    with attempt(label):
        pass


@delayed_task(queue="atomic", retry=AMPLE, atomic=True)
def atomic(label):
    with attempt(label) as luck:
        follow_up_id = plain.enqueue(follow_up_label(label)).id if luck.random() < 0.25 else ""
        Effect.objects.create(label=label, follow_up_id=follow_up_id)
        if luck.random() < 0.03 and current_job().attempt == 1:
            raise Stumble("The effect and the follow-up must be rolled back.")


@receiver(job_dead)
def note_death(job, **kwargs):
    note("dead", job_id=job.id)
