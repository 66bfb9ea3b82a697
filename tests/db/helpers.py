from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from io import StringIO

import pytest
from django.core.management import call_command
from django.db import connections, transaction

from django_delayq.broker import EventStream, get_server
from django_delayq.db import pairing
from django_delayq.db.audit import installations
from django_delayq.db.outbox import aliases, relay
from django_delayq.engine.recovery.restore import restore_queue
from django_delayq.models import OutboxRow
from tests.broker.looking import listed

with_databases = pytest.mark.django_db(transaction=True)


class Mishaps:
    """What can befall a real Redis, brought about in a millisecond."""

    def __init__(self, client):
        self.client = client

    @contextmanager
    def down(self):
        self.go_down()
        yield
        self.come_back()

    def go_down(self):
        self.client.config_set("min-replicas-to-write", 1)

    def fill_up(self):
        self.client.config_set("maxmemory", 1)

    def come_back(self):
        self.client.config_set("min-replicas-to-write", 0)
        self.client.config_set("maxmemory", 0)

    def flush(self):
        self.client.flushall()

    def snapshot(self):
        """Returns a function that takes Redis back to this moment."""
        keys = [key for key in self.client.scan_iter() if not key.endswith(b":auditor")]
        saved = [(key, max(0, self.client.pttl(key)), self.client.dump(key)) for key in keys]
        # A worker may have deleted a key meanwhile.
        saved = [entry for entry in saved if entry[2]]

        def go_back():
            at_once = self.client.pipeline().flushall()
            for key, millis, value in saved:
                at_once.restore(key, millis, value)
            at_once.execute()

        return go_back


@contextmanager
def unsent(alias="default"):
    """A transaction whose process dies between the commit and the send."""
    with transaction.atomic(alias):
        yield
        connections[alias].run_on_commit.clear()


def hour(number):
    return datetime(2050, 1, 1, tzinfo=UTC) + timedelta(hours=number)


def timers(queue="default"):
    return {job.id: job.due_at for job in listed("scheduled", queue)}


def rows(alias="default"):
    return OutboxRow.objects.using(alias).count()


def relay_all(queue="default", *, recheck_sent=True):
    """Returns how many rows were news to Redis."""
    outboxes = aliases.with_outbox()
    return sum(relay.relay(alias, queue, recheck_sent=recheck_sent).sent for alias in outboxes)


def catch_up(queue="default", *, unasked=False):
    """What a worker does before it claims, and with `unasked` what it goes on to do."""
    pairing.require(may_move=True)
    urgent_only = not (unasked and installations.restores_unasked())
    restore_queue(EventStream(get_server(), queue), urgent_only=urgent_only)
    relay_all(queue)


def delayq(*arguments):
    output = StringIO()
    call_command("delayq", *arguments, stdout=output, stderr=output)
    return output.getvalue()
