"""Writes many rows in few statements, in each database's own dialect.

`bulk_create`, or one statement per row, takes several times as long as running the jobs did.
"""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from django.db import IntegrityError, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import DateTimeField, Model
from django.db.models.constants import OnConflict

from ...core.time_values import from_millis

Rows = Sequence[tuple[Any, ...]]

# The most that every build of SQLite takes in one statement.
_MAX_PARAMETERS = 999

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def moments(database: BaseDatabaseWrapper) -> Callable[[int | None], str | int | None]:
    """Return a cached converter from milliseconds to a datetime column's parameter."""

    @functools.cache
    def convert(millis: int | None) -> str | int | None:
        if millis is None:
            return None
        # Convert even for PostgreSQL, to refuse a year that Python could not read back.
        moment = from_millis(millis)
        if database.vendor == "postgresql":
            return millis
        return database.ops.adapt_datetimefield_value(moment)

    return convert


class BulkTable:
    """Bulk access to a table. Rows hold text, numbers, `moments` and None, ordered as `columns`."""

    def __init__(
        self, database: BaseDatabaseWrapper, model: type[Model], columns: Sequence[str]
    ) -> None:
        self._database = database
        self._quote = database.ops.quote_name
        self._name = self._quote(model._meta.db_table)
        self._key = self._quote(model._meta.pk.attname)
        self._fields = {field.attname: field for field in model._meta.concrete_fields}
        self._columns = columns

    def insert(self, rows: Rows) -> None:
        """Insert the rows in their order. Only PostgreSQL is sure to take one statement."""
        self._write("INSERT INTO", rows)

    def add(self, rows: Rows) -> None:
        """Insert the rows that do not exist yet."""
        if rows and self._database.vendor == "postgresql":
            # Conflicts are rare, and checking each row for one costs 50% more.
            with suppress(IntegrityError), transaction.atomic(self._database.alias):
                return self.insert(rows)
        ops = self._database.ops
        return self._write(
            ops.insert_statement(on_conflict=OnConflict.IGNORE),
            rows,
            ops.on_conflict_suffix_sql([], OnConflict.IGNORE, [], []),
        )

    def advance(self, rows: Rows, changes: Mapping[str, str | None]) -> None:
        """Insert the rows, or update those that exist with a lower `version`.

        An update sets the columns that are keys of `changes`. If a key maps to a column's name, it
        is set only when the new row has a value in that column.
        """
        is_newer = f"{self._new('version')} > {self._old('version')}"
        conditions = {name: [self._is_given(by)] if by else [] for name, by in changes.items()}
        # `version` is set last, since in MySQL each assignment sees the earlier ones.
        conditions["version"] = []
        verb = "INSERT INTO"
        if self._database.vendor == "mysql":
            # Without IGNORE, one character outside the table's character set would lose the record.
            verb = "INSERT IGNORE INTO"
            update = (self._set(name, [is_newer, *tests]) for name, tests in conditions.items())
            suffix = f"ON DUPLICATE KEY UPDATE {', '.join(update)}"
        else:
            update = (self._set(name, tests) for name, tests in conditions.items())
            suffix = f"ON CONFLICT ({self._key}) DO UPDATE SET {', '.join(update)} WHERE {is_newer}"
        self._write(verb, rows, suffix)

    def update(self, rows: Rows) -> None:
        """Update existing rows. The last of the columns is the primary key."""
        if not rows:
            return
        *names, key = map(self._quote, self._columns)
        with self._database.cursor() as cursor:
            if self._database.vendor == "postgresql":
                select, parameters = self._select(rows)
                cursor.execute(
                    f"UPDATE {self._name} SET {', '.join(f'{n} = given.{n}' for n in names)} "
                    f"FROM ({select}) given ({', '.join(names)}, {key}) "
                    f"WHERE {self._name}.{key} = given.{key}",
                    parameters,
                )
            else:
                changes = ", ".join(f"{name} = %s" for name in names)
                cursor.executemany(f"UPDATE {self._name} SET {changes} WHERE {key} = %s", rows)

    def heads(self, keys: Sequence[str], length: int) -> dict[str, str]:
        """Read the first `length` characters of the single column, by primary key."""
        [column] = self._columns
        # For a long list, MySQL may prefer to read the whole table.
        hint = "FORCE INDEX (PRIMARY)" if self._database.vendor == "mysql" else ""
        select = (
            f"SELECT {self._key}, SUBSTR({self._quote(column)}, 1, {length}) "
            f"FROM {self._name} {hint} WHERE {self._key}"
        )
        found: dict[str, str] = {}
        with self._database.cursor() as cursor:
            for at in range(0, len(keys), _MAX_PARAMETERS):
                part = keys[at : at + _MAX_PARAMETERS]
                if self._database.vendor == "postgresql":
                    cursor.execute(f"{select} = ANY(%s::text[])", [_array(part)])
                else:
                    cursor.execute(f"{select} IN ({', '.join(['%s'] * len(part))})", part)
                found.update(cursor.fetchall())
        return found

    def _set(self, column: str, conditions: Sequence[str]) -> str:
        value = self._new(column)
        if tests := " AND ".join(conditions):
            value = f"CASE WHEN {tests} THEN {value} ELSE {self._old(column)} END"
        return f"{self._quote(column)} = {value}"

    def _old(self, column: str) -> str:
        return f"{self._name}.{self._quote(column)}"

    def _new(self, column: str) -> str:
        form = "VALUES({})" if self._database.vendor == "mysql" else "EXCLUDED.{}"
        return form.format(self._quote(column))

    def _is_given(self, column: str) -> str:
        return self._new(column) + (" IS NOT NULL" if self._fields[column].null else " <> ''")

    def _write(self, verb: str, rows: Rows, suffix: str = "") -> None:
        if not rows:
            return
        head = f"{verb} {self._name} ({', '.join(map(self._quote, self._columns))})"
        if self._database.vendor == "postgresql":
            self._write_columns(head, rows, suffix)
        else:
            self._write_rows(head, rows, suffix)

    def _write_rows(self, head: str, rows: Rows, suffix: str) -> None:
        # MySQL's drivers join the rows themselves, as far as a packet has room.
        size = _MAX_PARAMETERS // len(self._columns) if self._database.vendor == "sqlite" else 1
        blanks = f"({', '.join(['%s'] * len(self._columns))})"
        whole = len(rows) - len(rows) % size
        with self._database.cursor() as cursor:
            # Use only two statement lengths, so that SQLite need not compile one for each batch.
            for count, part in ((size, rows[:whole]), (1, rows[whole:])):
                if part:
                    cursor.executemany(
                        f"{head} VALUES {', '.join([blanks] * count)} {suffix}",
                        [[*chain(*part[at : at + count])] for at in range(0, len(part), count)],
                    )

    def _write_columns(self, head: str, rows: Rows, suffix: str) -> None:
        select, parameters = self._select(rows)
        with self._database.cursor() as cursor:
            cursor.execute(f"{head} {select} {suffix}", parameters)

    def _select(self, rows: Rows) -> tuple[str, list[Any]]:
        """The rows as a query with a parameter per column: an array, or the value they share."""
        sources, parameters = [], []
        for column, values in zip(self._columns, zip(*rows, strict=True), strict=True):
            if values.count(values[0]) == len(values):
                sources.append(self._source(column, "%s::{}"))
                parameters.append(values[0])
            else:
                sources.append(self._source(column, "unnest(%s::{}[])"))
                parameters.append(_array(values))
        return f"SELECT {', '.join(sources)}", parameters

    def _source(self, column: str, cast: str) -> str:
        field = self._fields[column]
        if isinstance(field, DateTimeField):
            return f"timestamptz 'epoch' + {cast.format('bigint')} * interval '1 millisecond'"
        # A cast to a column's length would cut off what is too long, instead of refusing it.
        is_text = field.empty_strings_allowed or field.is_relation
        return cast.format("text" if is_text else field.db_type(self._database))


def _array(values: Sequence[Any]) -> str:
    """Format a PostgreSQL array literal. The drivers take longer over a list than the server."""
    items = _to_json(values)[1:-1]
    # JSON has the same form, but for the escapes of control characters.
    if "\\" in items.replace("\\\\", "").replace('\\"', ""):
        items = ",".join(map(_item, values))
    return f"{{{items}}}"


def _item(text: str | None) -> str:
    return "null" if text is None else '"' + text.replace("\\", r"\\").replace('"', r"\"") + '"'
