"""Ordered tasks, for the tests of real workers."""

import os
import signal

from django_delayq import Retry, current_job, delayed_task
from tests.project.journal import note
from tests.project.troubles import wait_at_gate


@delayed_task(ordered=True, retry=Retry(5, backoff=0.05))
def deliver(label, failures=0, crashes=0, gate=None):
    note("entered", label=label)
    if gate:
        wait_at_gate(gate, label)
    attempt = current_job().attempt
    if attempt <= crashes:
        os.kill(os.getpid(), signal.SIGKILL)
    if attempt <= failures:
        raise ConnectionError(label)


@delayed_task(ordered=True, retry=0)
def wait_for_next(group=None):
    return wait_for_next.using(group=group).enqueue().result() if group else "inner"
