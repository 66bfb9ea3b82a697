"""Makes each call on the queue, and writes it in the ledger before and after."""

import itertools
import time
from datetime import UTC, datetime
from typing import Any, NamedTuple

from django.db import connection

from tests.chaos.ledger import note
from tests.chaos.project import tasks
from tests.chaos.project.models import Mark


class Subject(NamedTuple):
    """A key, or an unkeyed job. `job` is its latest job, or None before one or after a cancel."""

    name: str
    task: Any
    keyed: bool
    job: Any = None


class Caller:
    def __init__(self, name, random):
        self._random = random
        self._names = (f"{name}-{number}" for number in itertools.count())
        self._request = None

    def new_subject(self, keyed):
        task = tasks.atomic if self._random.random() < 0.4 else tasks.plain
        return Subject(next(self._names), task, keyed)

    def begin_request(self):
        self._request = next(self._names)
        note("request", request=self._request)

    def end_request(self, accepted, error=None):
        note("response", request=self._request, accepted=accepted, error=error)

    def enqueue(self, subject, delay):
        label = next(self._names) if subject.keyed else subject.name
        call, when = self._announce("enqueue", {subject.name: label}, subject, delay)
        key = {"key": subject.name} if subject.keyed else {}
        job = subject.task.using(**key, **when).enqueue(label)
        note("return", call=call, job_ids={label: job.id})
        return subject._replace(job=job)

    def enqueue_many(self, count, delay):
        subject = self.new_subject(keyed=False)
        labels = list(itertools.islice(self._names, count))
        call, when = self._announce("enqueue", {label: label for label in labels}, subject, delay)
        jobs = subject.task.using(**when).enqueue_many((label,) for label in labels)
        ids = {label: job.id for label, job in zip(labels, jobs, strict=True)}
        note("return", call=call, job_ids=ids)
        return subject._replace(name=labels[-1], job=jobs[-1])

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
        return subject.task.by_key(subject.name) if by_key else subject.job

    def _announce(self, verb, labels, subject, delay=0):
        call, due = next(self._names), time.time() + delay
        note(
            "call",
            call=call,
            request=self._request,
            verb=verb,
            labels=labels,
            due=due,
            keyed=subject.keyed,
            atomic=subject.task is tasks.atomic,
            in_transaction=connection.in_atomic_block,
        )
        if connection.in_atomic_block:
            Mark.objects.create(call=call)
        relative = delay == 0 or self._random.random() < 0.5
        return call, {"delay": delay} if relative else {"at": datetime.fromtimestamp(due, UTC)}
