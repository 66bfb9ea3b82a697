"""Starts orders, and makes the later calls on each. An order has one producer."""

import heapq
import itertools
import random
import time
import traceback
from functools import partial

from django.db import DatabaseError, InterfaceError, connection, transaction

from tests.tools.chaos.durable.plans import plan_of
from tests.tools.chaos.durable.project import calls, tasks
from tests.tools.chaos.durable.project.models import Deed
from tests.tools.chaos.ledger import note


class Producer:
    def __init__(self, name, seed):
        self._random = random.Random(f"{seed} {name}")
        self._labels = (f"order-{seed}-{name}-{number}" for number in itertools.count())
        # (when, label, the calls that are left). A call is a pause and a function, which is
        # tried until it returns something true and commits.
        self._agenda = []

    def start_an_order(self):
        label = next(self._labels)
        # A start that fails is not tried again, so its run must happen in full or not at all.
        if job := self._commit(partial(calls.start, label)):
            note("started")
            if not plan_of(label).needs_its_producer:
                note("can close")
            self._put_off(label, list(self._later_calls(label, job)))

    def make_due_calls(self):
        """Returns when the next one is due."""
        now = time.monotonic()
        while self._agenda and self._agenda[0][0] <= now:
            _, label, left = heapq.heappop(self._agenda)
            _, call = left[0]
            if self._commit(call):
                self._put_off(label, left[1:])
            else:
                self._put_off(label, [(self._random.uniform(0, 1.5), call), *left[1:]])
        return self._agenda[0][0] if self._agenda else now + 1

    def _put_off(self, label, left):
        if left:
            heapq.heappush(self._agenda, (time.monotonic() + left[0][0], label, left))
        elif (plan := plan_of(label)).needs_its_producer and not plan.is_cancelled:
            note("can close")

    def _later_calls(self, label, job):
        plan, luck = plan_of(label), self._random
        handle = luck.choice([job, tasks.order.by_key(label)])
        # Otherwise a backlog would make all the calls early.
        if (plan.messages or plan.is_cancelled) and luck.random() < 0.6:
            yield 0.05, Deed.objects.filter(label=label).exists
        # Once a run may have ended, its key is free, and a second run would be right.
        if plan.needs_its_producer and luck.random() < 0.25:
            yield self._pause(), partial(calls.start, label, is_first=False)
        if plan.is_cancelled:
            yield self._pause(), partial(calls.cancel, label, handle, luck.random() < 0.3)
        for number in range(plan.messages):
            for _ in range(2 if luck.random() < 0.15 else 1):
                yield self._pause(), partial(calls.send, label, handle, number)

    def _pause(self):
        """Short ones meet a run in its first steps. Long ones outlast its timeout, or a fault."""
        return self._random.choice([0, 0.05, 1, 5]) * self._random.random()

    def _commit(self, call):
        """Returns the call's result, or None if its transaction may not have committed."""
        fate = self._random.random()
        try:
            with transaction.atomic():
                result = call()
                # A look at the deeds has nothing to roll back.
                if isinstance(result, bool):
                    return result
                if fate < 0.08:
                    transaction.set_rollback(True)
                    note("rollback")
                    return None
                if fate < 0.16:
                    # As if the process died after its commit.
                    connection.run_on_commit.clear()
                    transaction.on_commit(partial(note, "unsent"))
        except (DatabaseError, InterfaceError):
            # Any other error ends the producer, and so fails the run.
            traceback.print_exc(limit=0)
            connection.close()
            time.sleep(0.05)
            return None
        return result
