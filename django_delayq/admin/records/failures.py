"""Finds the jobs that failed in a period. It reads events, since a record keeps one error."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import chain, repeat

from django.db.models import (
    Case,
    Exists,
    ExpressionWrapper,
    OuterRef,
    Q,
    QuerySet,
    TextField,
    Value,
    When,
)
from django.db.models.expressions import RawSQL
from django.db.models.functions import Concat, Left, StrIndex

from ...core.job import FAILURE_KINDS
from ...models import JobEvent, JobRecord
from .. import paging
from .period import DateRange

# How many failures one step reads. The first step is small, since it usually fills the page.
_FIRST_STEP = 500
_STEP = 10_000
_UNREAD = ("traceback", *(f"record__{name}" for name in ("result", "traceback", "extras")))

# An event's time and id.
EventCursor = tuple[datetime, int]
Events = QuerySet[JobEvent]


def of_task(task: str, period: DateRange) -> list[Events]:
    """The failures of a task, or of all if it is "", as time-ordered ranges of an index."""
    events = JobEvent.objects.filter(period.since_start("at"))
    ranges = [events.filter(kind=kind.value) for kind in FAILURE_KINDS]
    if not task:
        # This is always true, but only the index by time has the column.
        return [each.filter(version__gt=0) for each in ranges]
    # A failure that the first release stored has no task, so its record must tell.
    return [each.filter(failed_task=name) for each in ranges for name in (task, "")]


def of_jobs(records: QuerySet[JobRecord], period: DateRange) -> list[Events]:
    """The failures of a few jobs, read through their own histories."""
    return [_failures(period).filter(record__in=records.values("pk"))]


def with_errors(records: QuerySet[JobRecord]) -> QuerySet[JobRecord]:
    """Lets the `records` of `walk` be filtered by the failure's `failure` and `failure_type`."""
    error = ExpressionWrapper(OuterRef("error"), TextField())
    colon = StrIndex(Concat(error, Value(":"), output_field=TextField()), Value(":"))
    return records.alias(failure=error, failure_type=Left(error, colon))


def walk(
    ranges: Sequence[Events],
    period: DateRange,
    records: QuerySet[JobRecord],
    after: EventCursor | None,
) -> Iterator[tuple[EventCursor, JobEvent | None]]:
    """Yields the last failure in the period of each job among `records`, latest first.

    `after` must not be later than the period's end. After each step but the first, it yields a
    position alone, so that the caller can give up there.
    """
    later = _failures(period).filter(record=OuterRef("record"), version__gt=OuterRef("version"))
    wanted = JobEvent.objects.filter(Exists(records.filter(pk=OuterRef("record"))), ~Exists(later))
    for step, size in enumerate(chain([_FIRST_STEP], repeat(_STEP))):
        # These queries need nothing but an index, so no planner prefers another one.
        heads = (_past(after, each).values_list("at", "pk")[:size] for each in ranges)
        positions = sorted((position for head in heads for position in head), reverse=True)[:size]
        # The ids go in as text, since SQLite may allow a statement only 999 parameters.
        event_ids = RawSQL(",".join(f"{pk:d}" for _, pk in positions) or "NULL", ())
        kept = set(wanted.filter(pk__in=event_ids).order_by().values_list("pk", flat=True))
        yield from _load([position for position in positions if position[1] in kept])
        if len(positions) < size:
            return
        after = positions[-1]
        if step:
            yield after, None


def _load(positions: Sequence[EventCursor]) -> Iterator[tuple[EventCursor, JobEvent]]:
    """Reads the events with their records, and no more of them than a page may need."""
    size = paging.SIZE + 1
    for start in range(0, len(positions), size):
        some = positions[start : start + size]
        events = JobEvent.objects.select_related("record").defer(*_UNREAD).order_by()
        found = events.in_bulk([pk for _, pk in some])
        # Retention may have deleted a job meanwhile.
        yield from (((at, pk), found[pk]) for at, pk in some if pk in found)


def _failures(period: DateRange) -> Events:
    """The period's failures, by a condition that no index fits, so that the job's is used."""
    before_end = Q(at__lt=period.end) if period.end else Q()
    is_failure = When(Q(kind__in=FAILURE_KINDS) & period.since_start("at") & before_end, then=1)
    return JobEvent.objects.alias(is_failure=Case(is_failure, default=0)).filter(is_failure=1)


def _past(position: EventCursor | None, events: Events) -> Events:
    if position:
        at, pk = position
        events = events.filter(at__lte=at).exclude(at=at, pk__gte=pk)
    return events.order_by("-at", "-pk")
