"""Keyset pagination and search of the records. A count or an offset would read every row."""

import operator
import re
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import reduce
from typing import Any, NamedTuple

from django.conf import settings
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import ChangeList
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.text import Truncator
from django.utils.translation import gettext

from ...core import ids
from ...core.job import Failure, StoredJob
from ...core.redaction.job_text import Display
from ...db import sql
from ...db.audit.reader import as_job
from ...models import JobEvent, JobRecord
from .. import paging
from ..access import Access
from ..search import Search
from ..summaries import Viewer
from . import failures
from .filters import choices_of, index_for, split_by_index
from .period import PARAMETERS, PeriodFilter

_AFTER = "after"
# The first release's filter by date put these in addresses, which may have been bookmarked.
_OLD_DATES = ("enqueued_at__gte", "enqueued_at__lt")
_NOT_FILTERS = (_AFTER, *_OLD_DATES)
_CHUNK = 200
_PREVIEW = 100
# How many records one query of a search reads, so that the search can give up between two.
_WINDOW = 20_000
_LATEST_FIRST = ("-enqueued_at", "-pk")
_LARGE = ("payload", "result", "error", "traceback", "extras")

# A record's enqueue time and id, or a failure's time and event id. An empty id points past all the
# records of that instant.
Cursor = tuple[datetime, str]
Records = QuerySet[JobRecord]
Steps = Iterator[tuple[Cursor, JobRecord | None]]


class ListedFailure(NamedTuple):
    """A failure as this user may see it. `attempt` is 0 if it ended none."""

    at: datetime
    attempt: int
    type: str
    message: str


class RecordList(ChangeList):
    def get_filters_params(self, params: dict[str, Any] | None = None) -> dict[str, Any]:
        given = super().get_filters_params(params)
        lookups = {name: values for name, values in given.items() if name not in _NOT_FILTERS}
        for name in lookups.keys() - PARAMETERS:
            if any("\x00" in value for value in lookups[name]):
                raise IncorrectLookupParameters
        return lookups

    def get_query_string(self, new_params: Any = None, remove: Any = None) -> str:
        return super().get_query_string(dict.fromkeys(_NOT_FILTERS) | (new_params or {}), remove)

    def get_results(self, request: HttpRequest) -> None:
        after = _read_cursor(self.params.pop(_AFTER, ""))
        viewer = Viewer(request, self.model_admin.admin_site)
        search = Search(self.query, viewer)
        [dates] = (each for each in self.filter_specs if isinstance(each, PeriodFilter))
        for name in self.params.keys() & _OLD_DATES:
            del self.params[name]
            dates.problem = gettext(
                "This address uses a date filter that no longer exists. Choose the days again."
            )
        self.period, self.problem = dates.period, dates.problem
        self.chosen = choices_of(self.filter_specs)
        steps = () if self.problem else self._steps(search, viewer.may, after)

        found: list[JobRecord] = []
        last, self.next_page, self.is_cut_short = after, "", False
        deadline = time.monotonic() + paging.SECONDS
        for cursor, record in steps:
            is_match = record and (not search or search.matches(_as_searched(record)))
            if record and is_match:
                if last and len(found) == paging.SIZE:
                    self.next_page = self._page_after(last)
                    break
                found.append(record)
            last = cursor
            # Only a search goes on for a time. Any other page makes a fixed number of queries.
            if time.monotonic() > deadline if search else record is None:
                self.next_page, self.is_cut_short = self._page_after(last), True
                break

        for each in found:
            each.object_link = each.about and viewer.objects.link(each.about)  # type: ignore[attr-defined]
        self.is_first_page = after is None
        self.result_list, self.result_count = found, len(found)
        # Django shows a count of results beside a search unless it equals this one.
        self.full_result_count = len(found)
        self.show_full_result_count = self.show_admin_actions = False
        self.can_show_all = self.multi_page = False

    def _page_after(self, cursor: Cursor) -> str:
        return self.get_query_string({_AFTER: f"{cursor[0].isoformat()} {cursor[1]}"})

    def _steps(self, search: Search, may: Access, after: Cursor | None) -> Steps:
        # Given both a cursor and an end, SQLite would search its index by only one of them.
        if (end := self.period.end) and (after is None or after[0] >= end):
            after = end, ""
        few = self._few(search)
        if self.period.is_of_failures:
            prefilter = _prefilter(search, may, "failure_type", "failure")
            return self._failed(few, prefilter, after, may)
        if few:
            # Put the other filters in a subquery, or SQLite would choose their index instead.
            parts = [JobRecord.objects.filter(few, Exists(self.queryset.filter(pk=OuterRef("pk"))))]
            index = ""
        else:
            parts, index = split_by_index(self.queryset, self.chosen), index_for(self.chosen)
        prefilter = _prefilter(search, may, "error_type", "error")
        return _walk(parts, index, after, prefilter, is_search=bool(search))

    def _few(self, search: Search) -> Q:
        """A condition that leads straight to a few records, if the request has one."""
        if ids.split(search.text):
            return Q(pk=search.text) | Q(key=search.text)
        labels = self.get_filters_params().get("about")
        return Q(about__in=labels) if labels else Q()

    def _failed(self, few: Q, prefilter: Q, after: Cursor | None, may: Access) -> Steps:
        """The jobs that failed in the period. The error that is listed replaces their last one."""
        if few:
            ranges = failures.of_jobs(JobRecord.objects.filter(few), self.period)
        else:
            ranges = failures.of_task(self.chosen["task"], self.period)
        records = failures.with_errors(self.queryset).filter(prefilter)
        position = (after[0], _read_event_id(after[1])) if after else None
        for (at, pk), event in failures.walk(ranges, self.period, records, position):
            if event:
                event.record.error_type = event.error.partition(": ")[0]
                event.record.error = event.error
                event.record.listed_failure = _describe(event, may)  # type: ignore[attr-defined]
            yield (at, str(pk)), event.record if event else None


def _describe(event: JobEvent, may: Access) -> ListedFailure:
    failure = Failure._from_text(event.error, "") or Failure("", "")
    message = ""
    if may.payload:
        message = Display(event.record.task, event.record.payload.encode()).text(failure.message)
    # A job can die without an attempt, as when its prerequisite has died.
    attempt = event.attempt if event.worker else 0
    return ListedFailure(event.at, attempt, failure.type, Truncator(message).chars(_PREVIEW))


def _prefilter(search: Search, may: Access, error_type: str, error: str) -> Q:
    if ids.split(search.text):
        return Q()
    columns = ["job_id", "task", "key", "about", error_type]
    columns += [error, "payload"] if may.payload else []
    prefilter = Q()
    for needle in search.needles():
        prefilter &= reduce(operator.or_, (Q(**{f"{name}__icontains": needle}) for name in columns))
    return prefilter | Q(about__in=search.objects) if prefilter and search.objects else prefilter


def _walk(
    parts: Sequence[Records], index: str, after: Cursor | None, prefilter: Q, *, is_search: bool
) -> Steps:
    """Yields records with their cursors, latest first, or a cursor alone after a search window."""
    size = _CHUNK if is_search else paging.SIZE + 1
    unread = ("result", "traceback", "extras") if is_search else _LARGE
    while True:
        rest = [_past(after, part) for part in parts]
        with sql.force_index(JobRecord, index):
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


def _read_event_id(text: str) -> int:
    if not re.fullmatch("[0-9]{0,18}", text):
        raise IncorrectLookupParameters
    return int(text or 0)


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
