"""Writes many rows in few statements, in each database's own dialect.

`bulk_create`, or one statement per row, takes several times as long as running the jobs did.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import DateTimeField, Model
from django.db.models.constants import OnConflict

from ...core.time_values import from_millis

Rows = Sequence[tuple[Any, ...]]
# Rows as the values of each column, by its name. With no rows, there are no columns either.
Columns = Mapping[str, Sequence[Any]]
Moments = Callable[[Sequence[int | None]], Sequence[str | int | None]]

# The most that every build of SQLite takes in one statement.
_MAX_PARAMETERS = 999

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Head(NamedTuple):
    """The first characters of a column."""

    column: str
    length: int


def moments(database: BaseDatabaseWrapper) -> Moments:
    """Return a converter from milliseconds to the values of a datetime column."""
    texts: dict[int | None, str | None] = {None: None}

    def convert(column: Sequence[int | None]) -> Sequence[str | int | None]:
        new = {millis for millis in set(column).difference(texts) if millis is not None}
        if database.vendor == "postgresql":
            if new:
                # It would take a year that Python could not read back.
                from_millis(min(new))
                from_millis(max(new))
            return column
        for millis in new:
            texts[millis] = database.ops.adapt_datetimefield_value(from_millis(millis))
        return list(map(texts.__getitem__, column))

    return convert


class BulkTable:
    """Bulk access to a table. Values are text, numbers, `moments` and None.

    `columns` gives the order of the values in `Rows`.
    """

    def __init__(
        self, database: BaseDatabaseWrapper, model: type[Model], columns: Sequence[str] = ()
    ) -> None:
        self._database = database
        self._quote = database.ops.quote_name
        self._name = self._quote(model._meta.db_table)
        self._key = self._quote(model._meta.pk.attname)
        self._fields = {field.attname: field for field in model._meta.concrete_fields}
        self._columns = columns

    def insert(self, rows: Rows) -> None:
        """Insert the rows in their order. Only PostgreSQL is sure to take one statement."""
        self.add(self._as_columns(rows), are_new=True)

    def add(self, columns: Columns, *, are_new: bool = False) -> None:
        """Insert the rows that do not exist yet. With `are_new`, one that does is an error."""
        ops, on_conflict = self._database.ops, None if are_new else OnConflict.IGNORE
        self._write(
            ops.insert_statement(on_conflict=on_conflict),
            columns,
            ops.on_conflict_suffix_sql([], on_conflict, [], []),
        )

    def advance(
        self, columns: Columns, changes: Mapping[str, str | None], head: Head | None = None
    ) -> dict[str, str]:
        """Insert the rows, or update those that exist with a lower `version`.

        An update sets the columns that are keys of `changes`. If a key maps to a column's name, it
        is set only when the new row has a value in that column. On PostgreSQL, where it saves a
        query, this returns the `heads` of the rows that it wrote.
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
        if head and self._database.vendor == "postgresql":
            suffix += f" RETURNING {self._key_and(head)}"
        return dict(self._write(verb, columns, suffix))

    def update(self, rows: Rows) -> None:
        """Update existing rows. The last of the columns is the primary key."""
        if not rows:
            return
        *names, key = map(self._quote, self._columns)
        with self._database.cursor() as cursor:
            if self._database.vendor == "postgresql":
                select, parameters = self._select(self._as_columns(rows))
                cursor.execute(
                    f"UPDATE {self._name} SET {', '.join(f'{n} = given.{n}' for n in names)} "
                    f"FROM ({select}) given ({', '.join(names)}, {key}) "
                    f"WHERE {self._name}.{key} = given.{key}",
                    parameters,
                )
            else:
                changes = ", ".join(f"{name} = %s" for name in names)
                cursor.executemany(f"UPDATE {self._name} SET {changes} WHERE {key} = %s", rows)

    def heads(self, keys: Sequence[str], head: Head) -> dict[str, str]:
        """Read the start of a column, by primary key."""
        # For a long list, MySQL may prefer to read the whole table.
        hint = "FORCE INDEX (PRIMARY)" if self._database.vendor == "mysql" else ""
        select = f"SELECT {self._key_and(head)} FROM {self._name} {hint} WHERE {self._key}"
        found: dict[str, str] = {}
        for test, parameters in self._among(keys):
            with self._database.cursor() as cursor:
                cursor.execute(f"{select} {test}", parameters)
                found.update(cursor.fetchall())
        return found

    def delete(self, column: str, values: Sequence[str]) -> None:
        """Delete the rows that have one of these values, and nothing that refers to them."""
        for test, parameters in self._among(values):
            with self._database.cursor() as cursor:
                cursor.execute(
                    f"DELETE FROM {self._name} WHERE {self._quote(column)} {test}", parameters
                )

    def _among(self, values: Sequence[str]) -> Iterator[tuple[str, Sequence[str]]]:
        """Yield conditions that between them match these values, each with its parameters."""
        for at in range(0, len(values), _MAX_PARAMETERS):
            part = values[at : at + _MAX_PARAMETERS]
            if self._database.vendor == "postgresql":
                # Shown the list, the planner would weigh each value, and may then scan the table.
                yield "= ANY((SELECT %s::text[])::text[])", [_array(part)]
            else:
                yield f"IN ({', '.join(['%s'] * len(part))})", part

    def _key_and(self, head: Head) -> str:
        return f"{self._key}, SUBSTR({self._quote(head.column)}, 1, {head.length})"

    def _as_columns(self, rows: Rows) -> Columns:
        return dict(zip(self._columns, zip(*rows, strict=True), strict=True)) if rows else {}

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

    def _write(self, verb: str, columns: Columns, suffix: str) -> Rows:
        """Return what a RETURNING in the suffix gives, which only PostgreSQL may have."""
        if not columns:
            return []
        head = f"{verb} {self._name} ({', '.join(map(self._quote, columns))})"
        if self._database.vendor != "postgresql":
            self._write_rows(head, list(zip(*columns.values(), strict=True)), suffix)
            return []
        select, parameters = self._select(columns)
        with self._database.cursor() as cursor:
            cursor.execute(f"{head} {select} {suffix}", parameters)
            return list(cursor.fetchall()) if cursor.description else []

    def _write_rows(self, head: str, rows: Rows, suffix: str) -> None:
        # MySQL's drivers join the rows themselves, as far as a packet has room.
        size = _MAX_PARAMETERS // len(rows[0]) if self._database.vendor == "sqlite" else 1
        blanks = f"({', '.join(['%s'] * len(rows[0]))})"
        whole = len(rows) - len(rows) % size
        with self._database.cursor() as cursor:
            # Use only two statement lengths, so that SQLite need not compile one for each batch.
            for count, part in ((size, rows[:whole]), (1, rows[whole:])):
                if part:
                    cursor.executemany(
                        f"{head} VALUES {', '.join([blanks] * count)} {suffix}",
                        [[*chain(*part[at : at + count])] for at in range(0, len(part), count)],
                    )

    def _select(self, columns: Columns) -> tuple[str, list[Any]]:
        """The rows as a query with a parameter per column: an array, or the value they share."""
        sources, parameters = [], []
        for column, values in columns.items():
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
