"""Lists schedules, the newest first, at a cost that does not grow with the table.

A list is merged from ranges of indexes. Each range is in the order of the rows' ids.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from django.db import connections
from django.db.models import QuerySet

from . import schedules, sql, tables

_PER_QUERY = 200  # SQLite allows 500 parts in a UNION


class Entry(NamedTuple):
    """The columns by which a schedule is searched and filtered."""

    id: int
    task: str
    key: str
    about: str
    is_paused: bool


class Range(NamedTuple):
    index_name: str
    equal: Mapping[str, object]  # the columns that precede the id in the index, in its order


EVERYTHING = Range("", {})


def of_task(task: str) -> list[Range]:
    rows = schedules.rows().filter(task=task)
    return [
        Range("delayq_schedule_by_task", {"task": task, "timer_queue": timers, "queue": queue})
        for timers in schedules.distinct("timer_queue", rows)
        for queue in schedules.distinct("queue", rows.filter(timer_queue=timers))
    ]


def paused(task: str) -> Range:
    return Range("delayq_schedule_paused", {"is_paused": True, "task": task})


def about(label: str) -> Range:
    return Range("delayq_schedule_by_about", {"about": label})


def newest(ranges: Iterable[Range], before: int | None, limit: int) -> list[Entry]:
    """The newest schedules in these ranges whose ids are less than `before`."""
    by_index = defaultdict[str, list[QuerySet[Any]]](list)
    for each in ranges:
        rows = _in_order(each)
        by_index[each.index_name].append(rows if before is None else rows.filter(pk__lt=before))
    found = {entry for index, parts in by_index.items() for entry in _read(index, parts, limit)}
    return sorted(found, reverse=True)[:limit]


def from_keys(starts: Iterable[str], limit: int) -> list[Entry]:
    """For each of `starts`, the schedules that come first from there in the order of the keys."""
    parts = [schedules.rows().filter(key__gte=start).order_by("key") for start in starts]
    return _read("delayq_schedule_once", parts, limit)


def labels_among(labels: Collection[str]) -> list[str]:
    """Those of these objects' labels that some schedule is about."""
    return list(schedules.distinct("about", _with_object().filter(about__in=labels)))


def has_model(model: str) -> bool:
    """Whether some schedule is about an object of this model. A LIKE would read the whole index."""
    label = next(schedules.distinct("about", _with_object().filter(about__gt=f"{model}:")), "")
    return label.startswith(model)


def _with_object() -> QuerySet[Any]:
    # This is the condition of PostgreSQL's index.
    return schedules.rows().exclude(about="")


def _in_order(wanted: Range) -> QuerySet[Any]:
    rows = _with_object() if "about" in wanted.equal else schedules.rows()
    if not wanted.equal or connections[rows.db].vendor != "postgresql":
        return rows.filter(**wanted.equal).order_by("-pk")
    # Given only equalities, PostgreSQL may walk the primary key, past any number of other rows.
    *others, (column, value) = wanted.equal.items()
    return rows.filter(*others, (f"{column}__range", (value, value))).order_by(f"-{column}", "-pk")


def _read(index: str, parts: Sequence[QuerySet[Any]], limit: int) -> list[Entry]:
    """The first rows of each part. The ORM refuses a UNION of limited parts on SQLite."""
    alias, found = tables.schedules_alias(), list[Entry]()
    for start in range(0, len(parts), _PER_QUERY):
        compiled = [
            part.values_list(*Entry._fields)[:limit].query.get_compiler(alias).as_sql()
            for part in parts[start : start + _PER_QUERY]
        ]
        union = " UNION ALL ".join(f"SELECT * FROM ({text}) AS part" for text, _ in compiled)
        with sql.force_index(tables.Schedule, index), connections[alias].cursor() as cursor:
            cursor.execute(union, [value for _, values in compiled for value in values])
            found += map(Entry._make, cursor.fetchall())
    return found
