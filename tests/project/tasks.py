"""Tasks that several kinds of test share."""

from django_delayq import Retry, current_job, delayed_task
from tests.project.journal import note


@delayed_task
def echo(value=None):
    return value


@delayed_task
def mark(label):
    note("ran", label=label)


@delayed_task
def note_tick(label):
    note("tick", label=[label, round(current_job().tick.timestamp() * 1000)])


@delayed_task(queue="mail")
def mark_mail(label):
    note("ran", label=label)


@delayed_task(queue="orders", delay=1800)
def cancel_unpaid(order_id):
    note("ran", label=order_id)


@delayed_task(retry=0)
def explode(message="boom"):
    raise ValueError(message)


@delayed_task(retry=Retry(2, backoff=0))
def flaky(value, succeed_on):
    note("ran", label=repr(value))
    if current_job().attempt < succeed_on:
        raise ConnectionError(f"attempt {current_job().attempt} failed")
    return value
