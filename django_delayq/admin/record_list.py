"""Pages through the records by key. A count or an offset would read a million rows."""

import operator
import time
from collections.abc import Iterator
from datetime import datetime
from functools import reduce
from typing import Any

from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import ChangeList
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone

from .. import ids
from ..audit.recall import as_job
from ..jobs import StoredJob
from ..models import JobRecord
from . import paging
from .access import Access
from .search import Search

_AFTER = "after"
_CHUNK = 200
_LARGE = ("payload", "result", "error", "traceback", "extras")

Place = tuple[datetime, str]


class RecordList(ChangeList):
    def get_filters_params(self, params: dict[str, Any] | None = None) -> dict[str, Any]:
        lookups = dict(super().get_filters_params(params))
        lookups.pop(_AFTER, None)
        return lookups

    def get_query_string(self, new_params: Any = None, remove: Any = None) -> str:
        return super().get_query_string({_AFTER: None, **(new_params or {})}, remove)

    def get_results(self, request: HttpRequest) -> None:
        after = _read_place(self.params.pop(_AFTER, ""))
        may = Access.of(request)
        search = Search(self.query, may)
        records = self.queryset.order_by("-enqueued_at", "-pk")
        if ids.split(search.text):
            records = records.filter(Q(pk=search.text) | Q(key=search.text))
        elif search:
            records = _sifted(records, search, may)

        found: list[JobRecord] = []
        last, self.next_page, self.is_cut_short = after, "", False
        deadline = time.monotonic() + paging.SECONDS
        for record in _each(records, after, is_search=bool(search)):
            is_match = not search or search.matches(_as_searched(record))
            is_full = is_match and len(found) == paging.SIZE
            self.is_cut_short = not is_full and last != after and time.monotonic() > deadline
            if last and (is_full or self.is_cut_short):
                self.next_page = self.get_query_string({_AFTER: f"{last[0].isoformat()} {last[1]}"})
                break
            found += [record] if is_match else []
            last = record.enqueued_at, record.pk

        self.is_first_page = after is None
        self.result_list, self.result_count = found, len(found)
        # Django shows a count of results beside a search unless it equals this one.
        self.full_result_count = len(found)
        self.show_full_result_count = self.show_admin_actions = False
        self.can_show_all = self.multi_page = False


def _sifted(records: QuerySet[JobRecord], search: Search, may: Access) -> QuerySet[JobRecord]:
    columns = ["job_id", "task", "key", "about", "error_type"]
    columns += ["error", "payload"] if may.payload else []
    for needle in search.needles():
        anywhere = (Q(**{f"{column}__icontains": needle}) for column in columns)
        records = records.filter(reduce(operator.or_, anywhere))
    return records


def _each(
    records: QuerySet[JobRecord], after: Place | None, *, is_search: bool
) -> Iterator[JobRecord]:
    size = _CHUNK if is_search else paging.SIZE + 1
    records = (
        records.defer("result", "traceback", "extras") if is_search else records.defer(*_LARGE)
    )
    while True:
        rest = records
        if after:
            moment, job_id = after
            rest = rest.filter(enqueued_at__lte=moment).exclude(enqueued_at=moment, pk__gte=job_id)
        yield from (chunk := list(rest[:size]))
        if len(chunk) < size:
            return
        after = chunk[-1].enqueued_at, chunk[-1].pk


def _as_searched(record: JobRecord) -> StoredJob:
    """With its last error even if it has succeeded since, and without a query for the rest."""
    record.result = record.traceback = record.extras = ""
    return as_job(record)


def _read_place(text: str) -> Place | None:
    if not text:
        return None
    moment, _, job_id = text.partition(" ")
    try:
        place = datetime.fromisoformat(moment), job_id
    except ValueError as error:
        raise IncorrectLookupParameters(error) from error
    is_like_now = timezone.is_aware(place[0]) == timezone.is_aware(timezone.now())
    if not is_like_now or not 1970 <= place[0].year <= 9000 or not job_id.isprintable():
        raise IncorrectLookupParameters
    return place
