"""Turns events into the rows of JobRecord and JobEvent."""

import functools
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .. import about, codec, ids
from ..jobs import ENDED_STATES, FINAL_STATES, Event, EventKind, Failure, StoredJob
from ..times import from_millis
from ..wording import as_text, storable

Row = dict[str, Any]

# A record's row has None in these where the events say nothing, and the stored value stays.
KEPT_UNLESS_GIVEN = {
    "started_at": None,
    "payload": "",
    "result": "",
    "error_type": "",
    "error": "",
    "traceback": "",
}


# The first two have columns, and the last would be out of date.
_NOT_KEPT = ("key", "about", "progress")


def _extras(job: StoredJob) -> str:
    # Without USE_TZ, `due_at` is ambiguous in the hour that the clocks repeat.
    extras = {name: value for name, value in job.extras.items() if name not in _NOT_KEPT}
    return json.dumps({"due": job.due, **extras}) if extras else f'{{"due": {job.due}}}'


def dependencies(events: Iterable[Event]) -> list[Row]:
    jobs = {e.job.id: e.job for e in events if "after" in e.job.extras and e.job.payload}
    return [
        {"record_id": job_id, "prerequisite": prerequisite}
        for job_id, job in jobs.items()
        for prerequisite in filter(ids.split, codec.read_prerequisites(job.payload))
    ]


class RowMaker:
    def __init__(self, adapt_datetime: Callable[[Any], Any]) -> None:
        # A batch's events share few milliseconds, and converting one is the dearest step.
        self._moment = functools.cache(
            lambda millis: None if millis is None else adapt_datetime(from_millis(millis))
        )

    def event(self, event: Event) -> Row:
        job = event.job
        failure = Failure.from_outcome(job.outcome)
        return {
            "record_id": job.id,
            "version": job.version,
            "kind": event.kind.value,
            "state": job.state.value,
            "at": self._moment(event.at),
            "due_at": self._moment(job.due),
            "attempt": job.attempts,
            "worker": event.worker,
            "user": storable(event.user, 254) if event.user else "",
            "started_at": self._moment(event.started),
            "duration": event.duration,
            "error": str(failure) if failure else "",
            "traceback": failure.traceback if failure else "",
        }

    def record(self, history: Sequence[Event]) -> Row:
        """The record after these events of one job, which come oldest first."""
        first, last, job = history[0], history[-1], history[-1].job
        # MySQL's INSERT IGNORE would store 0, where other databases refuse the row.
        if job.attempts < 0:
            raise ValueError("The number of attempts is negative.")
        enqueued = first.at
        if first.kind is not EventKind.ENQUEUED:
            enqueued = min(enqueued, ids.created_millis(job.token))
        row: Row = {
            "job_id": job.id,
            "version": job.version,
            "task": storable(job.task, 200),
            "queue": job.queue,
            "key": storable(job.key or "", 200),
            "about": storable(job.about, about.MAX_LENGTH) if job.about else "",
            "state": job.state.value,
            "priority": job.priority,
            "attempts": job.attempts,
            "superseded_by": storable(job.extras.get("winner", ""), 64),
            "enqueued_at": self._moment(enqueued),
            "due_at": self._moment(job.due),
            "finished_at": self._moment(last.at) if job.state in ENDED_STATES else None,
            "extras": "" if job.state in FINAL_STATES else _extras(job),
            **dict.fromkeys(KEPT_UNLESS_GIVEN),
        }
        for event in history:
            self._add_details(row, event)
        return row

    def _add_details(self, row: Row, event: Event) -> None:
        job = event.job
        if job.payload:
            row["payload"] = as_text(job.payload)
        if event.started is not None:
            row["started_at"] = self._moment(event.started)
        elif event.kind is EventKind.STARTED:
            row["started_at"] = self._moment(event.at)
        if failure := Failure.from_outcome(job.outcome):
            row.update(error_type=failure.type, error=str(failure), traceback=failure.traceback)
        elif result := job.result:
            row["result"] = as_text(result)
