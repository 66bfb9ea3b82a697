"""`for_each`: works through rows in chunks, each of which commits with the loop's cursor.

A cursor's `position` is JSON. For a queryset it has the primary keys of the last row done and of
the last row to do, and the total. For an iterable it has a hash of the last item done. It also has
what reveals that an attempt has come to another loop than the one that made the cursor.
"""

import hashlib
import json
import re
import secrets
import time
from collections.abc import Callable, Iterable, Sized
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple
from uuid import UUID

from django.core.exceptions import EmptyResultSet
from django.db import DatabaseError, connections, transaction
from django.db.models import Model, QuerySet
from django.db.models.manager import BaseManager
from django.utils import timezone

from ..core import codec, runtime
from ..core.conf import get_config
from ..core.runtime_context import RunningAttempt
from ..core.text import class_name, lacks_table, migrate_hint
from ..db import tables
from ..db.outbox import aliases, on_commit
from ..exceptions import InvalidLoop, JobCancelled, RolledBack

MAX_SIZE = 10_000
# SQLite has one lock and no line for it: a waiting writer tries again up to 0.1 s later.
_SQLITE_TURN, _SQLITE_PAUSE = 0.5, 0.12
# SQLite and MySQL get dates and times as text.
_TIME = re.compile(r"\d{4}-\d\d-\d\d(?![^ ])|\d\d:\d\d:")


class Identity(NamedTuple):
    job_id: str
    name: str  # tells the loop from the job's others
    function: str | None  # its name, or None if the user has named the loop


class Chunk(NamedTuple):
    """The next items, and the position after them. A chunk can be empty without being the last."""

    items: list[Any]
    position: dict[str, Any]


class Rows:
    """A queryset's rows by primary key, up to the highest key that it had when the loop began."""

    def __init__(self, rows: QuerySet[Any], database: str | None) -> None:
        query = rows.query
        if query.is_sliced or query.combinator or (query.group_by and query.values_select):
            raise InvalidLoop(
                "for_each() walks a queryset by primary key, so it cannot take a slice, a union or "
                "grouped values(). Pass Model.objects.filter(pk__in=...) instead."
            )
        # A replica lags, and so would miss rows.
        self.alias = database or rows.select_for_update().db
        self.label = rows.model._meta.label
        forwards = rows if query.standard_ordering else rows.reverse()
        self._rows = forwards.using(self.alias).order_by("pk")
        self._keys = self._rows.values_list("pk", flat=True).distinct()

    def fingerprint(self) -> str:
        """A hash of the filter's values, except for times, which may count from now."""
        try:
            _, values = self._keys.query.get_compiler(self.alias).as_sql()
        except EmptyResultSet:
            return ""
        texts = (str(value) for value in values if isinstance(value, int | str | UUID))
        return _digest(sorted(text for text in texts if not _TIME.match(text)))

    def after(self, done: int, position: dict[str, Any], size: int) -> Chunk | None:
        if "end" not in position:
            position = {"end": self._keys.last(), "total": self._keys.count()}
        if position["end"] is None:
            return None
        rest = self._keys.filter(pk__lte=position["end"])
        if "last" in position:
            rest = rest.filter(pk__gt=position["last"])
        if not (keys := list(rest[:size])):
            return None
        items = list(self._rows.filter(pk__in=keys))
        # A filter across a relation gives a row once for each match.
        if items and isinstance(items[0], Model):
            items = list(dict.fromkeys(items))
        return Chunk(items, {**position, "last": keys[-1]})


class Items:
    """An iterable's items, which every attempt must find in the same order."""

    label = ""

    def __init__(self, items: Iterable[Any], alias: str) -> None:
        if isinstance(items, set | frozenset | str | bytes) or not isinstance(items, Iterable):
            raise InvalidLoop(
                "for_each() takes a queryset, or an iterable whose order never changes, such as a "
                f"sorted list. It cannot take a value of type {class_name(type(items))}."
            )
        self.alias = alias
        self._total = len(items) if isinstance(items, Sized) else None
        self._iterator = iter(items)
        self._taken = 0

    def fingerprint(self) -> str:
        first = list(islice(self._iterator, 1))
        self._iterator = chain(first, self._iterator)
        return _digest(first[0]) if first else ""

    def after(self, done: int, position: dict[str, Any], size: int) -> Chunk | None:
        if self._taken < done:
            last = list(islice(self._iterator, done - self._taken - 1, done - self._taken))
            if not last or _digest(last[0]) != position["last"]:
                raise InvalidLoop(
                    f"for_each() cannot go on after item {done:,}, since the iterable is not what "
                    "it was on an earlier attempt. Pass a queryset itself, not a list of its rows."
                )
        items = list(islice(self._iterator, size))
        self._taken = done + len(items)
        return Chunk(items, {"last": _digest(items[-1]), "total": self._total}) if items else None


def source_of(rows: object, database: str | None, default: str) -> Rows | Items:
    if isinstance(rows, BaseManager):
        rows = rows.all()
    if isinstance(rows, QuerySet):
        return Rows(rows, database)
    return Items(rows, database or default)  # type: ignore[arg-type]


def run(
    loop: Identity,
    source: Rows | Items,
    function: Callable[[list[Any]], object],
    size: int,
    attempt: RunningAttempt,
    report: Callable[[int, int | None], None],
) -> int:
    """Go on with the loop, and return how many items it has had in all."""
    alias = source.alias
    if type(size) is not int or not 1 <= size <= MAX_SIZE:
        raise InvalidLoop(f"for_each() takes a size from 1 to {MAX_SIZE:,}, not {size!r:.80}.")
    if on_commit.in_transaction(alias):
        raise InvalidLoop(
            f"for_each() commits each chunk, so it cannot run in a transaction on {alias!r}. "
            "Remove atomic= from the task, or the atomic() block around the call."
        )
    cursor = _open_cursor(alias, loop.job_id, _digest(loop.name))
    fingerprint = "" if loop.function is None else source.fingerprint()
    is_sqlite, rested = connections[alias].vendor == "sqlite", time.monotonic()
    while True:
        if is_sqlite and time.monotonic() - rested > _SQLITE_TURN:
            time.sleep(_SQLITE_PAUSE)
            rested = time.monotonic()
        attempt.checkpoint()
        stamp = secrets.token_hex(8)
        with transaction.atomic(alias):
            # Write first, so that an overlapping attempt waits here and then sees this chunk done.
            if not cursor.update(stamp=stamp):
                raise JobCancelled  # Only forget() deletes the cursor of a job that runs.
            done, stored = cursor.values_list("done", "position").get()
            position = codec.decode(stored.encode()) if stored else {}
            _require_same_loop(position, fingerprint, loop.function)
            if "finished_by" in position:
                return int(done)
            chunk = source.after(done, position, size)
            items, position = chunk or ([], {"finished_by": loop.function})
            done, stored = done + len(items), _encode({**position, "of": fingerprint})
            if items:
                function(items)
                runtime.current.on_boundary(f"before committing for_each() up to item {done}")
            # After a deadlock that the function has caught, MySQL has dropped the stamp too.
            if transaction.get_rollback(alias) or not cursor.filter(stamp=stamp).update(
                done=done, position=stored
            ):
                raise RolledBack(
                    "The function of for_each() returned with its transaction rolled back or "
                    "marked for that, as after a database error that it caught. Put what may fail "
                    "in an atomic() of its own, and let a deadlock through."
                )
        runtime.current.on_boundary(f"after committing for_each() up to item {done}")
        report(done, position.get("total") if chunk else done)
        if chunk is None:
            return int(done)


def _require_same_loop(position: dict[str, Any], fingerprint: str, function: str | None) -> None:
    # A deploy may rename the function of an unfinished loop, and an empty source skips nothing.
    has_other_source = fingerprint and position.get("of") not in (None, "", fingerprint)
    if has_other_source or position.get("finished_by", function) != function:
        raise InvalidLoop(
            "for_each() cannot go on, since its rows or its function are not what they were on an "
            "earlier attempt. Pass a queryset itself, with the same filter. If an attempt can "
            "skip a loop, give each loop a name=. A loop with a new name starts from the top."
        )


def _open_cursor(alias: str, job_id: str, loop: str) -> QuerySet[Any]:
    cursors = tables.Cursor.objects.using(alias)
    try:
        new = tables.Cursor(job_id=job_id, loop=loop, created_at=timezone.now())
        cursors.bulk_create([new], ignore_conflicts=True)
    except DatabaseError as error:
        if lacks_table(error):
            error.add_note(f"for_each() keeps its cursor in {alias!r}. {migrate_hint()}")
        raise
    # Pruning and erasure look only in the databases that are in use.
    aliases.mark_in_use(alias)
    return cursors.filter(job_id=job_id, loop=loop)


def _encode(position: dict[str, Any]) -> str:
    try:
        return json.dumps(codec.flatten(position, get_config().max_payload))
    except codec.EncodeError as error:
        raise InvalidLoop(f"for_each() cannot store its place: the primary key {error}") from None


def _digest(item: object) -> str:
    """A hash that is the same in every process, or "" for an item that cannot be encoded."""
    with suppress(codec.EncodeError):
        value = item.pk if isinstance(item, Model) else item
        text = codec.canonical(codec.flatten(value, get_config().max_payload))
        return hashlib.sha256(text.encode()).hexdigest()[:32]
    return ""
