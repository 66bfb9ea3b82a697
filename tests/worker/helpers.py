from django.db import connections

from django_delayq import get_queue
from django_delayq.db.outbox.relay import count_unsent
from django_delayq.models import JobRecord
from tests.project.tasks import echo
from tests.support.waiting import wait_for

DURABLE = ("--appendonly", "yes", "--appendfsync", "always")


def wait_for_state(job, state, timeout=30):
    wait_for(lambda: job.state == state, timeout, lambda: f"{job.info()} is not {state}")


def wait_for_entries(journal, what, count):
    wait_for(lambda: len(journal.entries(what)) >= count, 30, lambda: str(journal.entries()[-5:]))
    return journal.entries(what)


def wait_for_record(job, state):
    return wait_for(lambda: JobRecord.objects.filter(pk=job.id, state=state).first(), 30)


def wait_for_result(job):
    """For a wait that includes a worker's start."""
    return job.result(30)


def wait_until_serving():
    assert wait_for_result(echo.enqueue("ping")) == "ping"


def wait_until_drained():
    """Every committed operation has reached Redis, and every job that is due has run."""
    wait_for(lambda: not any(count_unsent(alias, "default") for alias in connections), 30)
    wait_for(lambda: (stats := get_queue().stats()).ready + stats.running == 0, 30)


def wait_until_replicated(primary, replica):
    wait_for(lambda: replica.client.info("replication")["master_link_status"] == "up")
    written = primary.client.info("replication")["master_repl_offset"]
    wait_for(lambda: replica.client.info("replication")["master_repl_offset"] >= written)


def history(record):
    return [(event.kind, event.attempt) for event in record.events.all()]
