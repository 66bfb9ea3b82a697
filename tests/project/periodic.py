"""A periodic task whose options are the JSON in an environment variable."""

import json
import os

from django_delayq import current_job, delayed_task
from tests.project.journal import note
from tests.project.troubles import wait_at_gate

OPTIONS = json.loads(os.environ["DELAYQ_TEST_SCHEDULE"])


def tick():
    note("tick", label=round(current_job().due_at.timestamp() * 1000))
    wait_at_gate("tick")


def report(day):
    """A schedule cannot call it."""


delayed_task(report if OPTIONS.pop("needs_arguments", False) else tick, **OPTIONS)
