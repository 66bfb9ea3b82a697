"""The routes that an operation can take, and what can befall Redis, for state machines."""

from contextlib import nullcontext

from django.db import transaction

from django_delayq.models import Checkpoint, JobEvent, JobRecord, LostJob, OutboxRow, SpentRow
from tests.db.helpers import unsent
from tests.support.claiming import store_events

ALIASES = ["default", "postgres"]
COMMITS = [lambda alias: nullcontext(), transaction.atomic, unsent]


class MishapsMachine:
    queues = ("default",)

    def __init__(self, redis):
        super().__init__()
        redis.come_back(), redis.flush()
        for model in (LostJob, JobEvent, JobRecord, Checkpoint, SpentRow):
            model.objects.all().delete()
        for alias in ALIASES:
            OutboxRow.objects.using(alias).delete()
        self.redis, self.snapshots = redis, []

    def store(self):
        self.redis.come_back()
        for queue in self.queues:
            store_events(queue)

    def go_down(self):
        self.redis.go_down()

    def snapshot(self):
        self.snapshots.append(self.redis.snapshot())

    def lose(self, pick, everything):
        self.redis.come_back()
        if everything or not self.snapshots:
            self.redis.flush()
            self.snapshots.clear()
        else:
            # Snapshots after this one belong to a history that no longer exists.
            del self.snapshots[len(self.snapshots) - pick % len(self.snapshots) :]
            self.snapshots[-1]()
