"""The part of a run's page that shows its journal and its messages, a page of each at a time."""

import re
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ...core import fields
from ...core.job import Failure, StoredJob
from ...core.journal import MAX_ENTRIES, MAX_MESSAGES, EntryState
from ...engine.run_history import RunHistory, ShownEntry, ShownMessage, may_be_run
from .. import paging
from ..base import Context
from ..summaries import Viewer

T = TypeVar("T", ShownEntry, ShownMessage)

# The page refreshes itself, and a journal can hold a thousand whole payloads.
_MAX_TEXT = 4000


def describe(job: StoredJob, viewer: Viewer) -> Context | None:
    """The context of parts/run.html. None if the job is no run, or the records cannot be read."""
    return viewer.records.read(partial(_read, job, viewer)) if may_be_run(job) else None


def _read(job: StoredJob, viewer: Viewer) -> Context | None:
    history, query = RunHistory(job, limit=_MAX_TEXT), viewer.request.GET
    entries, entry_links = _page(history.entries, query.get("entries", ""), MAX_ENTRIES)
    messages, message_links = _page(history.messages, query.get("messages", ""), MAX_MESSAGES)
    if not (entries or messages or job.has(fields.WORKFLOW)):
        return None
    if not viewer.may.payload:
        entries = list(map(_without_values, entries))
        messages = [message._replace(value="") for message in messages]
    return {
        "entries": entries,
        "entry_links": entry_links,
        "messages": messages,
        "message_links": message_links,
        "has_ended": history.has_ended,
        "unreceived": ", ".join(dict.fromkeys(history.unreceived)),
        "has_failed_step": bool(entries) and entries[-1].state == EntryState.FATAL,
    }


def _page(read: Callable[[int, int], list[T]], asked: str, most: int) -> tuple[list[T], Context]:
    """The rows up to the number in `asked`, or else the latest, and what their pager needs."""
    last = int(asked) if re.fullmatch("[1-9][0-9]{0,3}", asked) else None
    rows = read(paging.SIZE, last or most)
    earlier = rows[0].number - 1 if rows else 0
    return rows, {"earlier": str(earlier or ""), "is_latest": last is None}


def _without_values(entry: ShownEntry) -> ShownEntry:
    failure = entry.failure and Failure(entry.failure.type, "")
    return entry._replace(arguments="", result="", failure=failure)
