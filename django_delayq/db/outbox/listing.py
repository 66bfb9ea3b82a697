"""Lists the jobs that are in the outbox, with or without Redis. Database errors are raised."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ...broker import (
    Cursor,
    Deliveries,
    Enqueue,
    ListingEntry,
    ScriptRunner,
    get_server,
    merged,
)
from ...core import ids
from ...core.job import State, StoredJob
from ..sql import in_savepoint
from . import aliases, sender, stats
from .operations import Operation, Row
from .table import OutboxTable

_MAX = 2**63 - 1
_HEADERS = 500
# Bodies can be large.
_BODIES = 50
_ROWS_PER_JOB = 20
# The verbs that end a job. An enqueue with its key replaces it.
_FINAL = ("cancel", "enqueue", "discard")
# A row's `sent` and id, and how many of its jobs have been listed.
_PLACE = re.compile(rb"(\d{1,19}) (\d{1,18}) (\d{1,9})")


def jobs(
    queues: Iterable[str],
    after: Mapping[str, Cursor],
    runner: ScriptRunner | None,
    *,
    about: str = "",
    sent_too: bool = False,
) -> Iterator[ListingEntry]:
    """Lists the jobs that the outbox's rows add, the latest first. Other rows give empty entries.

    A row stays until its job has a record, so only Redis's receipts, read through `runner`, tell
    which were sent. Their jobs are left out, or with `sent_too` are marked for `was_sent`.
    """
    outboxes = aliases.migrated()
    scans = (_Scan(alias, queue, runner, about, sent_too) for queue in queues for alias in outboxes)
    return merged(scan.entries(after) for scan in scans)


def was_sent(job: StoredJob) -> bool:
    """Whether the job is one from `jobs` that Redis has taken, which gives it a version."""
    return job.state is State.PENDING and job.version > 0


def find(queue: str, token: str) -> StoredJob | None:
    """Finds a job in the outbox, whether or not its row was sent."""

    def read(alias: str) -> list[Row]:
        return OutboxTable(alias, queue).latest(ids.partition_of_token(token), 1, token)

    for row in _in_each(read):
        if row.operation and token in row.operation.tokens:
            return row.operation.pending_job(token, row.called_micros / 1e6)
    return None


def last_changes(found: Iterable[StoredJob]) -> dict[str, str]:
    """By job id, the verb of the last command in the outbox that would change the job."""
    by_queue: defaultdict[str, list[StoredJob]] = defaultdict(list)
    for job in found:
        by_queue[job.queue].append(job)
    changes: dict[str, str] = {}
    for queue, of_queue in by_queue.items():
        rows = _rows_of(queue, {ids.partition_of_token(job.token) for job in of_queue})
        for operation in filter(None, (row.operation for row in rows)):
            for job in of_queue:
                if job.token in operation.tokens:
                    # The rows before a job's own were meant for an earlier holder of its key.
                    changes.pop(job.id, None)
                elif _changes(operation, job) and changes.get(job.id) not in _FINAL:
                    changes[job.id] = operation.command.verb
    return changes


def _rows_of(queue: str, partitions: set[str]) -> list[Row]:
    def read(alias: str) -> list[Row]:
        limit = _ROWS_PER_JOB * len(partitions)
        return OutboxTable(alias, queue).of_partitions(partitions, limit, sent_too=True) or []

    return _in_each(read)


def _in_each(read: Callable[[str], list[Row]]) -> list[Row]:
    return sender.merged(in_savepoint(alias, partial(read, alias)) for alias in aliases.migrated())


def _changes(operation: Operation, job: StoredJob) -> bool:
    command, target = operation.command, operation.target
    if not target or (isinstance(command, Enqueue) and command.on_conflict == "keep"):
        return False
    return target.matches(job)


class _Scan(NamedTuple):
    """Reads one queue's rows in one database, backwards along the index by queue."""

    alias: str
    queue: str
    runner: ScriptRunner | None
    about: str
    sent_too: bool

    def entries(self, after: Mapping[str, Cursor]) -> Iterator[ListingEntry]:
        source = f"{self.queue}/outbox:{self.alias}"
        place = _PLACE.fullmatch(after.get(source, (0, b""))[1])
        first_sent, first_id, listed = map(int, place.groups()) if place else (_MAX, _MAX, 0)
        for sent, row, is_applied in self._rows((min(first_sent, _MAX), first_id)):
            added = row.operation.pending_jobs(row.called_micros / 1e6) if row.operation else []
            wanted: Sequence[StoredJob | None] = [
                job._replace(version=int(is_applied))
                for job in added
                if self.about in ("", job.about)
            ]
            skipped = listed if row.id == first_id else 0
            for number, job in enumerate((wanted or [None])[skipped:], skipped + 1):
                cursor, due = (0, f"{sent} {row.id} {number}".encode()), job.due if job else 0
                yield ListingEntry((0, -row.called_micros), source, cursor, due, job)

    def _rows(self, first: tuple[int, int]) -> Iterator[tuple[int, Row, bool]]:
        """Yields each row with its `sent` and whether Redis has it. Unwanted rows stay unread."""
        table, label = OutboxTable(self.alias, self.queue), self.about and json.dumps(self.about)
        while True:
            read = partial(table.entries_backwards, first, _HEADERS, label)
            page = in_savepoint(self.alias, read)
            unread = [row for _, row, may_match in page if may_match]
            applied = self._applied([row.token for row in unread])
            unread = [row for row in unread if self.sent_too or row.token not in applied]
            loaded: dict[int, Row] = {}
            for sent, row, _ in page:
                if unread and unread[0].id == row.id:
                    with_bodies = stats.with_operations(self.queue, unread[:_BODIES])
                    loaded, unread = {each.id: each for each in with_bodies}, unread[_BODIES:]
                yield sent, loaded.get(row.id, row), row.token in applied
            if len(page) < _HEADERS:
                return
            first = page[-1][0], page[-1][1].id - 1

    def _applied(self, tokens: Sequence[str]) -> Container[str]:
        if self.runner is None:
            return ()
        return Deliveries(get_server(), self.queue, self.runner).receipts(tokens)
