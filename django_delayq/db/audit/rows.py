"""Turns events into the rows of JobRecord, JobEvent and Dependency."""

import functools
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ...core import fields, ids
from ...core.job import (
    ENDED_STATES,
    FAILURE_KINDS,
    FINISHED_STATES,
    Event,
    EventKind,
    Failure,
    StoredJob,
)
from ...core.options import related_object
from ...core.text import as_text, storable

# A row is a plain tuple in the order of the columns below. Anything richer would double its cost.
Row = tuple[Any, ...]

RECORD_COLUMNS = (
    *("job_id", "version", "task", "queue", "key", "about"),
    *("state", "priority", "attempts", "superseded_by"),
    *("enqueued_at", "due_at", "started_at", "finished_at"),
    *("payload", "result", "extras", "error_type", "error", "traceback"),
    "installation",
)
EVENT_COLUMNS = (
    *("record_id", "version", "kind", "state", "at", "due_at"),
    *("attempt", "worker", "user", "started_at", "duration", "error", "traceback"),
    "failed_task",
)
DEPENDENCY_COLUMNS = ("record_id", "prerequisite")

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


def dependencies(events: Iterable[Event]) -> list[Row]:
    jobs = {
        job.id: job
        for event in events
        if (job := event.job).extras and job.payload
        if job.has(fields.PREREQUISITE_COUNT) or job.has(fields.IS_HANDLER)
    }
    return [
        (job_id, prerequisite)
        for job_id, job in jobs.items()
        for prerequisite in filter(ids.split, job.prerequisites)
    ]


class RowMaker:
    """Makes one batch's rows. `db_time` turns milliseconds into a datetime column's value."""

    def __init__(self, db_time: Callable[[int | None], object], installation: str) -> None:
        self._db_time = db_time
        self._installation = installation
        self._task = functools.cache(lambda name: storable(name, 200))

    def events(self, events: Iterable[Event]) -> list[Row]:
        db_time = self._db_time
        return [
            (
                job.id,
                job.version,
                kind[:_KIND_LENGTH],
                str(job.state),
                db_time(at),
                db_time(job.due),
                job.attempts,
                worker,
                user and storable(user, 254),
                db_time(started),
                duration,
                *(_failure(job.outcome) if job.outcome else _NO_FAILURE)[1:],
                self._task(job.task) if kind in FAILURE_KINDS else "",
            )
            for kind, at, worker, started, duration, job, user in events
        ]

    def records(self, events: Iterable[Event]) -> list[Row]:
        """Make one record for each job, from its events, which must be oldest first."""
        histories = defaultdict(list)
        for event in events:
            histories[event.job.id].append(event)
        return [self._record(job_id, history) for job_id, history in histories.items()]

    def _record(self, job_id: str, history: Sequence[Event]) -> Row:
        started, payload, result, failure = None, b"", b"", _NO_FAILURE
        for event in history:
            job = event.job
            payload, result = job.payload or payload, job.result or result
            if event.started is not None:
                started = event.started
            elif event.kind is EventKind.STARTED:
                started = event.at
            if job.outcome and any(found := _failure(job.outcome)):
                failure = found

        # MySQL's INSERT IGNORE would store 0, where other databases refuse the row.
        if job.attempts < 0:
            raise ValueError("The number of attempts is negative.")
        first, db_time, extras = history[0], self._db_time, job.extras
        enqueued = first.at
        if first.kind is not EventKind.ENQUEUED:
            enqueued = min(enqueued, ids.created_millis(job.token))
        return (
            job_id,
            job.version,
            self._task(job.task),
            job.queue,
            storable(extras.get(fields.KEY.name, ""), 200) if extras else "",
            storable(job.about or "", related_object.MAX_LENGTH) if extras else "",
            str(job.state),
            job.priority,
            job.attempts,
            storable(extras.get(fields.SUPERSEDED_BY.name, ""), 64) if extras else "",
            db_time(enqueued),
            db_time(job.due),
            db_time(started),
            db_time(event.at) if job.state in ENDED_STATES else None,
            as_text(payload) if payload else "",
            as_text(result) if result else "",
            _final_extras(job) if job.state in FINISHED_STATES else _extras(job),
            *failure,
            self._installation,
        )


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
