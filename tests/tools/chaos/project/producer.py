"""Chooses what a producer does. A subject has one producer, so its calls are in order."""

import heapq
import random
import time
import traceback
from collections import deque
from contextlib import contextmanager, suppress

from django.conf import settings
from django.db import close_old_connections, connection, transaction

from tests.tools.chaos.project.caller import Caller


class Rollback(Exception):
    pass


class Producer:
    def __init__(self, name, seed):
        self._random = random.Random(f"{seed} {name}")
        self._caller = Caller(name, self._random)
        self._revisits = []
        # Committed jobs for later ones to wait for. Some have ended by then, or will be cancelled.
        self._recent = deque(maxlen=300)
        self._last_keyed = {}  # by group
        # Schedules in rows need the outbox.
        self._has_schedules = settings.DELAYQ.get("OUTBOX", True)

    def request(self):
        """One transaction, or one call outside any. Returns how many jobs were accepted."""
        self._caller.begin_request()
        try:
            # As Django does before each request.
            close_old_connections()
            if self._chance(0.025):
                accepted, subjects = self._for_a_tenant(), []
            elif self._has_schedules and self._chance(0.025):
                accepted, subjects = self._change_a_schedule(), []
            elif self._chance(0.5):
                accepted, subjects = self._in_transaction()
            else:
                accepted, subject = self._act(self._next_subject())
                subjects = [subject]
        except Exception as error:
            # Its subjects are left alone from here on, since nobody knows what state they are in.
            self._caller.end_request(0, repr(error)[:300])
            traceback.print_exc()
            time.sleep(0.05)
            return 0
        self._caller.end_request(accepted)
        self._recent.extend(subject for subject in subjects if subject.job)
        for subject in subjects:
            if (subject.job or subject.keyed) and self._chance(0.5 if subject.keyed else 0.25):
                moment = time.monotonic() + self._random.choice([0, 0.3, 2]) * self._random.random()
                heapq.heappush(self._revisits, (moment, subject.name, subject))
        return accepted

    @contextmanager
    def _transaction(self):
        """Raises Rollback now and then."""
        with transaction.atomic():
            transaction.on_commit(self._caller.note_commit)
            yield
            if self._chance(0.1):
                raise Rollback
            if self._chance(0.1):
                # As if the process died after its commit, or an earlier hook raised.
                connection.run_on_commit.clear()
                transaction.on_commit(lambda: self._caller.note_commit(is_unsent=True))

    def _for_a_tenant(self):
        """Enqueues a few jobs that are due at once. Some replace an earlier one by its key."""
        count = self._random.randint(1, 5)
        with suppress(Rollback), self._transaction():
            task, group = self._caller.lock_tenant()
            for _ in range(count):
                subject = self._caller.new_tenant_subject(task, group, keyed=self._chance(0.4))
                if subject.keyed and self._chance(0.4):
                    subject = self._last_keyed.get(group, subject)
                self._caller.enqueue(subject, delay=0)
                if subject.keyed:
                    self._last_keyed[group] = subject
            return count
        return 0

    def _change_a_schedule(self):
        with suppress(Rollback), self._transaction():
            self._caller.change_a_schedule()
            if self._chance(0.05):
                # So that ticks fall due while the change has yet to commit.
                time.sleep(0.1)
        return 0

    def _in_transaction(self):
        before = [self._next_subject() for _ in range(self._random.randint(1, 3))]
        with suppress(Rollback), self._transaction():
            done = [self._act_or_roll_back(subject) for subject in before]
            if self._chance(0.04):
                count = self._random.randint(5, 40)
                done.append((count, self._caller.enqueue_many(count, self._delay())))
            if self._chance(0.05):
                done += self._random.choice([self._chain, self._fan_in, self._fan_out])()
            if self._chance(0.05):
                self._caller.enqueue_trial(dies=self._chance(0.7))
            return sum(count for count, _ in done), [subject for _, subject in done]
        return 0, before

    def _chain(self):
        links = [self._new_job()]
        for _ in range(self._random.randint(1, 4)):
            links.append(self._new_job(after=links[-1:]))
        return [(1, link) for link in links]

    def _fan_in(self):
        parts = [self._new_job() for _ in range(self._random.randint(2, 6))]
        return [(1, subject) for subject in (*parts, self._new_job(after=parts))]

    def _fan_out(self):
        root, count = self._new_job(), self._random.randint(2, 6)
        many = [self._caller.enqueue_many(count, self._delay(), [root]) for _ in range(2)]
        return [(1, root), *((count, last) for last in many)]

    def _new_job(self, after=()):
        subject = self._caller.new_subject(keyed=self._chance(0.3))
        return self._caller.enqueue(subject, self._delay(), after)

    def _earlier_jobs(self):
        if not (self._recent and self._chance(0.06)):
            return []
        chosen = self._random.choices(self._recent, k=self._random.randint(1, 2))
        return list({subject.label: subject for subject in chosen}.values())

    def _act_or_roll_back(self, subject):
        if self._chance(0.2):
            with suppress(Rollback), transaction.atomic():
                result = self._act(subject)
                if self._chance(0.5):
                    raise Rollback
                return result
            return 0, subject
        accepted, subject = self._act(subject)
        if subject.job and self._chance(0.1):
            more, subject = self._act(subject)
            accepted += more
        return accepted, subject

    def _act(self, subject):
        if subject.job is None or (subject.keyed and self._chance(0.3)):
            return 1, self._caller.enqueue(subject, self._delay(), self._earlier_jobs())
        if self._chance(0.5):
            return 0, self._caller.cancel(subject)
        return 0, self._caller.move(subject, self._delay())

    def _next_subject(self):
        if self._revisits and self._revisits[0][0] <= time.monotonic():
            return heapq.heappop(self._revisits)[-1]
        return self._caller.new_subject(keyed=self._chance(0.6))

    def _delay(self):
        """Short timers race with their changes. Long ones live through faults."""
        short, long = self._random.uniform(0, 2), self._random.uniform(6, 8)
        return self._random.choices([0, short, long], [2, 4, 4])[0]

    def _chance(self, probability):
        return self._random.random() < probability
