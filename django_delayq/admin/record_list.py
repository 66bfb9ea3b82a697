"""Keyset pagination and search of the records. A count or an offset would read every row."""

import operator
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import reduce
from typing import Any

from django.conf import settings
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import ChangeList
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone

from ..core import ids
from ..core.job import StoredJob
from ..db.audit.reader import as_job
from ..models import JobRecord
from . import paging
from .access import Access
from .record_filters import split_by_index
from .search import Search

_AFTER = "after"
_CHUNK = 200
# How many records one query of a search reads, so that the search can give up between two.
_WINDOW = 20_000
_LATEST_FIRST = ("-enqueued_at", "-pk")
_LARGE = ("payload", "result", "error", "traceback", "extras")

# A record's enqueue time and id. An empty id points past all the records of that instant.
Cursor = tuple[datetime, str]
Records = QuerySet[JobRecord]


class RecordList(ChangeList):
    def get_filters_params(self, params: dict[str, Any] | None = None) -> dict[str, Any]:
        lookups = dict(super().get_filters_params(params))
        lookups.pop(_AFTER, None)
        for name, values in lookups.items():
            for value in values:
                if name.startswith("enqueued_at"):
                    _read_time(value)
                elif "\x00" in value:
                    raise IncorrectLookupParameters
        return lookups

    def get_query_string(self, new_params: Any = None, remove: Any = None) -> str:
        return super().get_query_string({_AFTER: None, **(new_params or {})}, remove)

    def get_results(self, request: HttpRequest) -> None:
        after = _read_cursor(self.params.pop(_AFTER, ""))
        may = Access.of(request)
        search = Search(self.query, may)
        prefilter = Q() if ids.split(search.text) else _prefilter(search, may)
        steps = _walk(self._index_ranges(search), after, prefilter, is_search=bool(search))

        found: list[JobRecord] = []
        last, self.next_page, self.is_cut_short = after, "", False
        deadline = time.monotonic() + paging.SECONDS
        for cursor, record in steps:
            is_match = record and (not search or search.matches(_as_searched(record)))
            is_full = is_match and len(found) == paging.SIZE
            self.is_cut_short = not is_full and last != after and time.monotonic() > deadline
            if last and (is_full or self.is_cut_short):
                self.next_page = self.get_query_string({_AFTER: f"{last[0].isoformat()} {last[1]}"})
                break
            found += [record] if record and is_match else []
            last = cursor

        self.is_first_page = after is None
        self.result_list, self.result_count = found, len(found)
        # Django shows a count of results beside a search unless it equals this one.
        self.full_result_count = len(found)
        self.show_full_result_count = self.show_admin_actions = False
        self.can_show_all = self.multi_page = False

    def _index_ranges(self, search: Search) -> list[Records]:
        if ids.split(search.text):
            few = Q(pk=search.text) | Q(key=search.text)
        elif labels := self.get_filters_params().get("about"):
            few = Q(about__in=labels)
        else:
            return split_by_index(self.queryset, self.filter_specs)
        # Put the other filters in a subquery, or SQLite would choose their index instead.
        return [JobRecord.objects.filter(few, Exists(self.queryset.filter(pk=OuterRef("pk"))))]


def _prefilter(search: Search, may: Access) -> Q:
    columns = ["job_id", "task", "key", "about", "error_type"]
    columns += ["error", "payload"] if may.payload else []
    prefilter = Q()
    for needle in search.needles():
        prefilter &= reduce(operator.or_, (Q(**{f"{name}__icontains": needle}) for name in columns))
    return prefilter


def _walk(
    parts: Sequence[Records], after: Cursor | None, prefilter: Q, *, is_search: bool
) -> Iterator[tuple[Cursor, JobRecord | None]]:
    """Yields records with their cursors, latest first, or a cursor alone after a search window."""
    size = _CHUNK if is_search else paging.SIZE + 1
    unread = ("result", "traceback", "extras") if is_search else _LARGE
    while True:
        rest = [_past(after, part) for part in parts]
        if floor := _end_of_window(rest) if prefilter else None:
            rest = [part.filter(enqueued_at__gte=floor) for part in rest]
        job_ids = _latest_ids([part.filter(prefilter) for part in rest], size)
        records = JobRecord.objects.filter(pk__in=job_ids).defer(*unread)
        for record in records.order_by(*_LATEST_FIRST)[:size]:
            after = record.enqueued_at, record.pk
            yield after, record
        if len(job_ids) < size:
            if not floor:
                return
            after = floor, ""
            yield after, None


def _past(cursor: Cursor | None, records: Records) -> Records:
    if not cursor:
        return records
    moment, job_id = cursor
    return records.filter(enqueued_at__lte=moment).exclude(enqueued_at=moment, pk__gte=job_id)


def _end_of_window(parts: Sequence[Records]) -> datetime | None:
    """The time at which the next search window ends, or None if all that is left fits into it."""
    times = (part.order_by("-enqueued_at").values_list("enqueued_at", flat=True) for part in parts)
    return max((end for each in times for end in each[_WINDOW : _WINDOW + 1]), default=None)


def _latest_ids(parts: Sequence[Records], count: int) -> list[str]:
    """The latest `count` ids, plus ties with the last: only the database knows their order."""
    heads = (part.order_by(*_LATEST_FIRST).values_list("enqueued_at", "pk") for part in parts)
    cursors = sorted((cursor for head in heads for cursor in head[:count]), reverse=True)
    return [job_id for moment, job_id in cursors if moment >= cursors[:count][-1][0]]


def _as_searched(record: JobRecord) -> StoredJob:
    """The job to search, with its last error even if it succeeded. Loads no deferred column."""
    record.result = record.traceback = record.extras = ""
    return as_job(record)


def _read_cursor(text: str) -> Cursor | None:
    if not text:
        return None
    moment, _, job_id = text.partition(" ")
    if not job_id.isprintable():
        raise IncorrectLookupParameters
    return _read_time(moment), job_id


def _read_time(text: str) -> datetime:
    """Parses a time from the URL, within the range that every database can compare."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError as error:
        raise IncorrectLookupParameters(error) from error
    if not 1970 <= moment.year <= 9000:
        raise IncorrectLookupParameters
    if not settings.USE_TZ:
        return moment.replace(tzinfo=None)
    return (moment if timezone.is_aware(moment) else timezone.make_aware(moment)).astimezone(UTC)
