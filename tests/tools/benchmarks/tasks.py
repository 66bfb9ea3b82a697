"""The measured tasks. They count and time themselves, so that no figure rests on Redis's word."""

import itertools
import time

from django_delayq import current_job, delayed_task
from tests.project.journal import note

_runs = itertools.count(1)


def _count(total):
    run = next(_runs)
    if run in (1, total):
        note("first" if run == 1 else "last")


@delayed_task(queue="bench", keep_result=0)
def noop(total, ballast=None):
    _count(total)


@delayed_task(queue="bench")
def noop_with_defaults(total):
    _count(total)


@delayed_task(queue="bench")
def ping():
    pass


@delayed_task(queue="bench")
def hang_once():
    note("began")
    if current_job().attempt == 1:
        time.sleep(300)


@delayed_task(queue="bench")
def stamp():
    note("stamp")


@delayed_task(queue="bench", rate_limit="10/s")
def stamp_ten_a_second():
    note("stamp")


@delayed_task(queue="bench", concurrency=8)
def per_tenant(tenant):
    note(tenant)
    time.sleep(0.01)
