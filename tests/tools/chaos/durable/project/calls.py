"""Makes each call on a run, and writes it in the ledger in the same transaction.

`start` returns the job, and the others their row in the ledger.
"""

import secrets

from tests.tools.chaos.durable.plans import plan_of
from tests.tools.chaos.durable.project import tasks
from tests.tools.chaos.durable.project.models import Call


def start(label, is_first=True):
    job = tasks.order.using(key=label).enqueue(label)
    if is_first and plan_of(label).has_sequel:
        tasks.sequel.using(after=job, when="finished").enqueue(label)
    Call.objects.create(label=label, verb="start", answer=job.id)
    return job


def send(label, handle, number, lateness=0):
    message, value = f"payment{number}", secrets.token_hex(4)
    answer = handle.send("paid", value, id=message)
    return Call.objects.create(
        label=label, verb="send", answer=answer, message=message, value=value, lateness=lateness
    )


def cancel(label, handle, interrupt=False):
    handle.cancel(interrupt=interrupt)
    return Call.objects.create(label=label, verb="cancel", answer={"interrupt": interrupt})
