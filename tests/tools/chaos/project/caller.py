"""Makes each call on the queue, and writes it in the ledger before and after."""

import itertools
import time
from datetime import UTC, datetime
from typing import Any, NamedTuple

from django.db import connection

from tests.tools.chaos.ledger import note
from tests.tools.chaos.project import schedules, tasks
from tests.tools.chaos.project.models import Effect, Lock, Mark

SHARES = {"plain": 52, "atomic": 36, "paced": 4, "exclusive": 8}
BUSY_GROUPS = 3
# How many groups of each task with a group's rate are used again and again.
TENANTS = {"ordered": 8, "metered": 4}
# Outlasts any run, so such a job has no excuse for not running.
LONG_EXPIRY = 24 * 3600


class Subject(NamedTuple):
    """A key, or an unkeyed job. `job` is its latest job, or None before one or after a cancel."""

    name: str
    task: str
    keyed: bool
    job: Any = None
    label: str | None = None
    group: str | None = None


class Caller:
    def __init__(self, name, random):
        self._random = random
        self._names = (f"{name}-{number}" for number in itertools.count())
        self._request = None

    def new_subject(self, keyed):
        [task] = self._random.choices(list(SHARES), SHARES.values())
        return Subject(next(self._names), task, keyed)

    def lock_tenant(self):
        """Returns a task's name and a group. Until the commit, nobody else enqueues for those."""
        [task] = self._random.choices(list(TENANTS), TENANTS.values())
        group = self._group(task, TENANTS[task])
        Lock.take(group)
        return task, group

    def new_tenant_subject(self, task, group, keyed):
        return Subject(next(self._names), task, keyed, group=group)

    def change_a_schedule(self):
        schedules.change_one(next(self._names), self._random)

    def begin_request(self):
        self._request = next(self._names)
        note("request", request=self._request)

    def note_commit(self, is_unsent=False):
        note("commit", request=self._request, is_unsent=is_unsent)

    def end_request(self, accepted, error=None):
        note("response", request=self._request, accepted=accepted, error=error)

    def enqueue(self, subject, delay, after=()):
        label = next(self._names) if subject.keyed else subject.name
        call, task = self._prepare({subject.name: label}, subject, delay, after)
        key = {"key": subject.name} if subject.keyed else {}
        job = task.using(**key).enqueue(label)
        note("return", call=call, job_ids={label: job.id})
        return subject._replace(job=job, label=label)

    def enqueue_many(self, count, delay, after=()):
        subject = self.new_subject(keyed=False)
        labels = list(itertools.islice(self._names, count))
        call, task = self._prepare({label: label for label in labels}, subject, delay, after)
        jobs = task.enqueue_many((label,) for label in labels)
        ids = {label: job.id for label, job in zip(labels, jobs, strict=True)}
        note("return", call=call, job_ids=ids)
        return subject._replace(name=labels[-1], job=jobs[-1], label=labels[-1])

    def enqueue_trial(self, dies):
        """A job with a handler, and a dependent for each `when`. Only inside a transaction."""
        call = next(self._names)
        note("trial", call=call, dies=dies)
        Mark.objects.create(call=call)
        job = tasks.trial.using(queue=self._random.choice(["plain", "atomic"])).enqueue(call, dies)
        for when in ("finished", "failed"):
            tasks.sequel.using(after=job, when=when).enqueue(f"{call} {when}")

    def cancel(self, subject):
        call, _ = self._announce("cancel", {subject.name: None}, subject)
        note("return", call=call, outcome=self._handle(subject).cancel())
        return subject._replace(job=None)

    def move(self, subject, delay):
        call, when = self._announce("move", {subject.name: None}, subject, delay)
        note("return", call=call, outcome=self._handle(subject).reschedule(**when))
        return subject

    def _handle(self, subject):
        by_key = subject.keyed and self._random.random() < 0.7
        return getattr(tasks, subject.task).by_key(subject.name) if by_key else subject.job

    def _prepare(self, labels, subject, delay, after):
        """Announces an enqueue, and returns it with the task that has its options."""
        group = self._group("busy", BUSY_GROUPS) if subject.task == "exclusive" else subject.group
        expires, expiry = self._expiry(delay)
        details = {"group": group, "after": [each.label for each in after], **expiry}
        call, when = self._announce("enqueue", labels, subject, delay, **details)
        options = {"group": group, "after": [each.job for each in after], "expires": expires}
        options["priority"] = self._random.choices([0, 5, -5], [8, 1, 1])[0]
        options["about"] = self._random.choice([None, Effect(pk=self._random.randrange(50))])
        options = {name: value for name, value in options.items() if value}
        return call, getattr(tasks, subject.task).using(**options, **when)

    def _group(self, prefix, count):
        """Most are contended. The others are used once, and must leave nothing behind."""
        is_busy = self._random.random() < 0.8
        return f"{prefix}{self._random.randrange(count)}" if is_busy else next(self._names)

    def _expiry(self, delay):
        """The option, and the same for the ledger."""
        if self._random.random() >= 0.08:
            return None, {}
        seconds = self._random.choices([self._random.uniform(0.01, 1.5), LONG_EXPIRY], [3, 1])[0]
        if self._random.random() < 0.5:
            return seconds, {"expires_in": seconds}
        moment = time.time() + delay + seconds
        return datetime.fromtimestamp(moment, UTC), {"expires_at": moment}

    def _announce(self, verb, labels, subject, delay=0, **details):
        call, due = next(self._names), time.time() + delay
        note(
            "call",
            call=call,
            request=self._request,
            verb=verb,
            labels=labels,
            due=due,
            keyed=subject.keyed,
            task=subject.task,
            in_transaction=connection.in_atomic_block,
            **details,
        )
        if connection.in_atomic_block:
            Mark.objects.create(call=call)
        relative = delay == 0 or self._random.random() < 0.5
        return call, {"delay": delay} if relative else {"at": datetime.fromtimestamp(due, UTC)}
