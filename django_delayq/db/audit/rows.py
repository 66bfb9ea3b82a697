"""Turns events into the rows of JobRecord, JobEvent and Dependency.

Rows are made a column at a time, which takes a third as long as a row at a time.
"""

import functools
import json
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

from ...core import fields, ids
from ...core.job import (
    ENDED_STATES,
    FAILURE_KINDS,
    FINISHED_STATES,
    Event,
    EventKind,
    Failure,
    State,
    StoredJob,
)
from ...core.options import related_object
from ...core.text import as_text, storable
from .bulk_upsert import Columns, Moments

# The columns that later events update. An event omits what has not changed, so a column that maps
# to another is updated only if the new row has a value in that other column.
RECORD_CHANGES = {
    **dict.fromkeys(("task", "state", "priority", "attempts", "superseded_by")),
    **dict.fromkeys(("due_at", "finished_at", "extras")),
    **{column: column for column in ("started_at", "payload", "result")},
    **dict.fromkeys(("error_type", "error", "traceback"), "error"),
}

_NOT_KEPT = {field.name for field in fields.EXTRAS if not field.is_recorded}
_NO_FAILURE = ("", "", "")
_KIND_LENGTH = 16
_FAILURE_KINDS = frozenset(FAILURE_KINDS)


class BatchRows(NamedTuple):
    """What a batch of events writes. The records lack their `installation`."""

    new_records: Columns  # of the jobs that the batch enqueues
    other_records: Columns
    events: Columns
    dependencies: Columns
    payloads: dict[str, str]  # by job id. An event has one only where the database may lack it.
    finished: dict[str, StoredJob]


def of_batch(events: Sequence[Event], db_times: Moments) -> BatchRows:
    """Make the rows for events that are oldest first. This makes no query."""
    if not events:
        return BatchRows({}, {}, {}, {}, {}, {})
    make = _RowMaker(events, db_times)
    return BatchRows(
        *make.records(), make.events(), make.dependencies(), make.payloads, make.finished
    )


class _RowMaker:
    def __init__(self, events: Sequence[Event], db_times: Moments) -> None:
        self._db_times = db_times
        self._events = events
        self._of_events = _by_field(Event, events)
        self._of_jobs = of_jobs = _by_field(StoredJob, self._of_events["job"])
        self._ids = list(map(".".join, zip(of_jobs["queue"], of_jobs["token"], strict=True)))
        self._task = functools.cache(lambda name: storable(name, 200))
        self._failures = [_failure(each) if each else _NO_FAILURE for each in of_jobs["outcome"]]
        self._first = dict(zip(reversed(self._ids), reversed(events), strict=True))
        self._last = dict(zip(self._ids, events, strict=True))
        payloads = zip(self._ids, of_jobs["payload"], strict=True)
        self.payloads = {key: as_text(payload) for key, payload in payloads if payload}
        self.finished = {
            key: job
            for key, event in self._last.items()
            if (job := event.job).state in FINISHED_STATES
        }

    def events(self) -> Columns:
        events, jobs, db_times = self._of_events, self._of_jobs, self._db_times
        _, errors, tracebacks = zip(*self._failures, strict=True)
        return {
            "record_id": self._ids,
            "version": jobs["version"],
            "kind": _converted(events["kind"], lambda kind: kind[:_KIND_LENGTH]),
            "state": _converted(jobs["state"], str),
            "at": db_times(events["at"]),
            "due_at": db_times(jobs["due"]),
            "attempt": jobs["attempts"],
            "worker": events["worker"],
            "user": _converted(events["user"], lambda user: storable(user, 254)),
            "started_at": db_times(events["started"]),
            "duration": events["duration"],
            "error": errors,
            "traceback": tracebacks,
            "failed_task": [
                self._task(task) if kind in _FAILURE_KINDS else ""
                for kind, task in zip(events["kind"], jobs["task"], strict=True)
            ],
        }

    def records(self) -> tuple[Columns, Columns]:
        """One record for each job: those that the batch enqueues, and then the others."""
        enqueued, started, succeeded = EventKind.ENQUEUED, EventKind.STARTED, State.SUCCEEDED
        starts, results, failures = {}, {}, {}
        for job_id, (kind, at, _, began, _, job, _), failure in zip(
            self._ids, self._events, self._failures, strict=True
        ):
            if began is not None or kind is started:
                starts[job_id] = at if began is None else began
            if job.state is succeeded and (result := job.result):
                results[job_id] = as_text(result)
            if failure is not _NO_FAILURE and any(failure):
                failures[job_id] = failure

        def columns(enqueued_at: dict[str, int]) -> Columns:
            job_ids = list(enqueued_at)
            if not job_ids:
                return {}
            errors = zip(*[failures.get(job_id, _NO_FAILURE) for job_id in job_ids], strict=True)
            return {
                "job_id": job_ids,
                **self._latest([self._last[job_id] for job_id in job_ids]),
                "enqueued_at": self._db_times(list(enqueued_at.values())),
                "started_at": self._db_times(list(map(starts.get, job_ids))),
                "payload": [self.payloads.get(job_id, "") for job_id in job_ids],
                "result": [results.get(job_id, "") for job_id in job_ids],
                **dict(zip(("error_type", "error", "traceback"), errors, strict=True)),
            }

        new, others = {}, {}
        for job_id, first in reversed(self._first.items()):
            if first.kind is enqueued:
                new[job_id] = first.at
            else:
                others[job_id] = min(first.at, ids.created_millis(first.job.token))
        return columns(new), columns(others)

    def dependencies(self) -> Columns:
        jobs = {
            job_id: job
            for job_id, job in compress(
                zip(self._ids, self._of_events["job"], strict=True), self._of_jobs["extras"]
            )
            if job.payload and (job.has(fields.PREREQUISITE_COUNT) or job.has(fields.IS_HANDLER))
        }
        links = [
            (job_id, prerequisite)
            for job_id, job in jobs.items()
            for prerequisite in filter(ids.split, job.prerequisites)
        ]
        return dict(zip(("record_id", "prerequisite"), zip(*links, strict=True), strict=False))

    def _latest(self, events: Sequence[Event]) -> Columns:
        """The columns that a record takes from its job's last event."""
        jobs = [event.job for event in events]
        of_jobs = _by_field(StoredJob, jobs)
        # MySQL's INSERT IGNORE would store 0, where other databases refuse the row.
        if min(of_jobs["attempts"]) < 0:
            raise ValueError("The number of attempts is negative.")

        def extra(field: fields.Field[str], limit: int) -> list[str]:
            return [
                storable(extras.get(field.name, ""), limit) if extras else ""
                for extras in of_jobs["extras"]
            ]

        return {
            "version": of_jobs["version"],
            "task": _converted(of_jobs["task"], self._task),
            "queue": of_jobs["queue"],
            "key": extra(fields.KEY, 200),
            "about": extra(fields.ABOUT, related_object.MAX_LENGTH),
            "state": _converted(of_jobs["state"], str),
            "priority": of_jobs["priority"],
            "attempts": of_jobs["attempts"],
            "superseded_by": extra(fields.SUPERSEDED_BY, 64),
            "due_at": self._db_times(of_jobs["due"]),
            "finished_at": self._db_times(
                [event.at if event.job.state in ENDED_STATES else None for event in events]
            ),
            "extras": [
                _final_extras(job) if job.state in FINISHED_STATES else _extras(job) for job in jobs
            ],
        }


def _by_field(kind: type[Event | StoredJob], tuples: Sequence[tuple[Any, ...]]) -> Columns:
    return dict(zip(kind._fields, zip(*tuples, strict=True), strict=True))


def _converted(values: Sequence[Any], convert: Callable[[Any], str]) -> list[str]:
    """Convert a column that has few distinct values."""
    converted = {value: convert(value) for value in set(values)}
    return list(map(converted.__getitem__, values))


def _failure(outcome: bytes) -> tuple[str, str, str]:
    failure = Failure.from_outcome(outcome)
    return (failure.type, str(failure), failure.traceback) if failure else _NO_FAILURE


def _final_extras(job: StoredJob) -> str:
    # After a loss of data, the job's starts are counted towards its group's rate again.
    group = job.extras.get(fields.GROUP.name)
    return json.dumps({fields.GROUP.name: group}) if group else ""


def _extras(job: StoredJob) -> str:
    # Without USE_TZ, `due_at` is ambiguous in the hour that the clocks repeat.
    extras = job.extras and {k: value for k, value in job.extras.items() if k not in _NOT_KEPT}
    # "audit": 2 marks a job whose every change Redis reports, even if the AUDIT setting changes.
    if not extras:
        return f'{{"due": {job.due}, "audit": 2}}'
    return json.dumps({"due": job.due, "audit": 2, **extras})
