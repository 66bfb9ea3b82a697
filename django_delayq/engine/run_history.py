"""A run's journal and messages as text for people, for its page and for `delayq show`."""

import functools
import sys
from collections.abc import Iterator
from typing import NamedTuple

from ..core import fields, ids, registry
from ..core.job import (
    ENDED_STATES,
    FINISHED_STATES,
    FORGOTTEN,
    RESULT,
    EventKind,
    Failure,
    StoredJob,
)
from ..core.journal import MAX_ENTRIES, MAX_MESSAGES, OPEN_STATES, Entry, EntryState, Kind
from ..core.redaction.job_text import Display
from ..core.redaction.scrubber import Scrubber
from ..core.redaction.secrets import Secrets
from ..core.text import storable
from ..db import workflows
from ..db.audit.reader import TimelineEntry

# Shown in place of the state of an entry that was still open when its run ended.
UNFINISHED = "unfinished"


class ShownEntry(NamedTuple):
    """A step or a wait, with its secrets masked. Times are in milliseconds."""

    number: int
    kind: str
    name: str  # the step's task, or the names to receive
    state: str
    began: int
    ended: int | None
    deadline: int | None
    step_job: str
    received: str  # the name of the message that ended the wait
    arguments: str = ""
    result: str = ""
    failure: Failure | None = None


class ShownMessage(NamedTuple):
    number: int  # from 1, in the order of sending
    name: str
    value: str  # masked, and empty once it is erased
    sent: int
    user: str
    entry: int | None  # the number of the wait that received it


def is_started_run(job: StoredJob) -> bool:
    return job.has(fields.WORKFLOW) and job.attempts > 0


def may_be_run(job: StoredJob) -> bool:
    """Whether the job could have a journal. A finished job's record does not say."""
    if job.has(fields.WORKFLOW) or job.state not in FINISHED_STATES:
        return job.has(fields.WORKFLOW)
    declaration = registry.find(job.task)
    return bool(declaration.options.workflow) if declaration else registry.keeps_records()


def run_of_step(job: StoredJob) -> str | None:
    """The id of the run, if this is the job of one of its steps."""
    match job.step:
        case [_, str(run_id)] if ids.split(run_id):
            return run_id
    return None


def shown_kind(event: TimelineEntry, *, is_run: bool) -> str:
    """An event's kind. A run's wake-up is stored as a reschedule."""
    is_wake_up = is_run and event.attempt and not (event.user or event.due_at)
    return "woken" if is_wake_up and event.kind is EventKind.RESCHEDULED else event.kind


def open_entries(job_id: str) -> list[Entry]:
    """What the run waits for, if anything, without the step's arguments and error."""
    rows = workflows.entries().filter(job_id=job_id, state__in=OPEN_STATES).order_by("-number")
    columns = [name for name in Entry._fields if name not in ("payload", "outcome")]
    return [Entry(**row) for row in rows.values(*columns)[:1]]


class RunHistory:
    """Reads one run, in two queries. `limit` cuts each text short.

    With `reveal`, only what was stored masked stays masked.
    """

    def __init__(self, job: StoredJob, *, reveal: bool = False, limit: int = sys.maxsize) -> None:
        self._job, self._reveal, self._limit = job, reveal, limit
        self._run = self._display(job.task, job.payload)
        self._scrubber = Scrubber(job.task, job.payload)
        self._entries = workflows.read_journal(job.id)
        self._messages = list(workflows.messages().filter(job_id=job.id).order_by("pk"))
        self._secrets = Secrets({"secret": [] if reveal else list(self._find_secrets())})
        self.has_ended = job.state in ENDED_STATES

    @property
    def unreceived(self) -> list[str]:
        """The name of each message that no wait has taken."""
        return [message.name for message in self._messages if message.entry is None]

    def entries(self, count: int = MAX_ENTRIES, last: int = MAX_ENTRIES) -> list[ShownEntry]:
        """The latest `count` entries up to the number `last`, oldest first."""
        received = {message.entry: message.name for message in self._messages}
        listed = self._entries[:last][-count:]
        return [self._entry(entry, received.get(entry.number, "")) for entry in listed]

    def messages(self, count: int = MAX_MESSAGES, last: int = MAX_MESSAGES) -> list[ShownMessage]:
        """The latest `count` messages up to the number `last`, oldest first."""
        return [
            ShownMessage(
                number, row.name, self._value(row.name, row.value), row.sent, row.user, row.entry
            )
            for number, row in list(enumerate(self._messages, 1))[:last][-count:]
        ]

    def _find_secrets(self) -> Iterator[object]:
        """A secret of one step or message may have been passed on under a harmless name."""
        scrubber = functools.cache(Scrubber)
        for entry in self._entries:
            if entry.payload:
                result = entry.outcome[1:] if entry.outcome.startswith(RESULT.decode()) else ""
                yield from scrubber(entry.name).find(entry.payload, result)
        for message in self._messages:
            yield from self._scrubber.find_in_message(message.name, message.value)

    def _value(self, name: str, value: str) -> str:
        stored = value if self._reveal else self._scrubber.scrub_message(name, value)
        return stored and self._text(self._run.result(stored.encode()))

    def _entry(self, entry: Entry, received: str) -> ShownEntry:
        shown = ShownEntry(
            entry.number,
            entry.kind,
            entry.name if entry.kind == Kind.STEP else ", ".join(entry.name.split()),
            UNFINISHED if self.has_ended and entry.state in OPEN_STATES else entry.state,
            entry.began,
            entry.ended,
            entry.deadline,
            entry.step_job,
            received,
        )
        outcome = entry.outcome.encode()
        if entry.kind != Kind.STEP or outcome == FORGOTTEN or self._job.is_forgotten:
            return shown
        step = self._display(entry.name, entry.payload.encode())
        shown = shown._replace(arguments=self._text(step.arguments(), short_too=False))
        if entry.failure:
            failure = step.failure(entry.failure)
            texts = map(self._text, (failure.message, failure.traceback))
            return shown._replace(failure=Failure(failure.type, *texts))
        if entry.state == EntryState.DONE and outcome:
            return shown._replace(result=self._text(step.result(outcome.removeprefix(RESULT))))
        return shown

    def _display(self, task: str, payload: bytes) -> Display:
        return Display(task, payload, reveal=self._reveal, limit=sys.maxsize)

    def _text(self, text: str, *, short_too: bool = True) -> str:
        """Masks the secrets of the run's arguments, and of all its steps and messages."""
        text = text if self._reveal else self._secrets.hide(text, short_too=short_too)
        return storable(self._run.text(text, short_too=short_too), self._limit)
