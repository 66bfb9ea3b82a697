"""The record list's one filter by date: which of a job's times it uses, and on which days."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Any

from django.conf import settings
from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.dateparse import parse_date
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ...core.text import storable
from ...core.time_values import to_local, user_zone

_ENQUEUED, _FAILED = "enqueued", "failed"
PARAMETERS = {"time": _("Time"), "from": _("From"), "to": _("To")}
# Every database can compare these years. A date input turns a typed "27" into the year 27.
_YEARS = range(1971, 9000)
_DAY = timedelta(days=1)


@dataclass(frozen=True, slots=True)
class DateRange:
    """From one day to another, both included, in the current time zone. Either end may be open."""

    is_of_failures: bool = False
    first: date | None = None
    last: date | None = None

    @property
    def start(self) -> datetime | None:
        return _midnight(self.first) if self.first else None

    @property
    def end(self) -> datetime | None:
        """The first moment after the period. A day with a clock change does not have 24 hours."""
        return _midnight(self.last + _DAY) if self.last else None

    def since_start(self, column: str) -> Q:
        """The period's lower bound. A list applies the upper one as its first cursor."""
        return Q(**{f"{column}__gte": self.start}) if self.start else Q()

    def as_query(self) -> dict[str, str | None]:
        return {
            "time": _FAILED if self.is_of_failures else None,
            "from": str(self.first) if self.first else None,
            "to": str(self.last) if self.last else None,
        }

    def describe(self) -> str:
        """A sentence that says which jobs are listed, or "" if the period leaves none out."""
        if self.first and self.first == self.last:
            days = gettext("on %(first)s (%(zone)s)")
        elif self.first and self.last:
            days = gettext("from %(first)s through %(last)s (%(zone)s)")
        elif self.first:
            days = gettext("on or after %(first)s (%(zone)s)")
        elif self.last:
            days = gettext("on or before %(last)s (%(zone)s)")
        elif self.is_of_failures:
            days = gettext("at any time")
        else:
            return ""
        zone = user_zone()
        if self.is_of_failures:
            text = gettext("Jobs that failed %(days)s, each with its last such failure.")
        else:
            text = gettext("Jobs that were enqueued %(days)s.")
        return text % {"days": days % {"first": self.first, "last": self.last, "zone": zone}}


class PeriodFilter(admin.ListFilter):
    """Links such as "Failed yesterday" only fill in From and To, so nothing can contradict them."""

    title = _("time")
    template = "admin/django_delayq/period_filter.html"

    def __init__(self, request: HttpRequest, params: dict[str, Any], *arguments: Any) -> None:
        super().__init__(request, params, *arguments)
        given = {
            name: {text.strip() for text in params.pop(name, [])} - {""} for name in PARAMETERS
        }
        self.typed = {name: storable(min(texts, default=""), 40) for name, texts in given.items()}
        self.period, self.problem = DateRange(), ""
        try:
            self.period = _read(given)
        except ValueError as error:
            self.problem = str(error)
        else:
            # A date input shows nothing unless its value is in the exact form.
            self.typed = {name: text or "" for name, text in self.period.as_query().items()}

    def has_output(self) -> bool:
        return True

    def expected_parameters(self) -> list[Any]:
        return list(PARAMETERS)

    def choices(self, changelist: Any) -> Iterator[Any]:
        today = to_local(timezone.now()).date()
        yesterday = today - _DAY
        periods = {
            gettext("All"): DateRange(),
            gettext("Failed today"): DateRange(True, today, today),
            gettext("Failed yesterday"): DateRange(True, yesterday, yesterday),
            gettext("Failed at any time"): DateRange(True),
            gettext("Enqueued today"): DateRange(False, today, today),
            gettext("Enqueued yesterday"): DateRange(False, yesterday, yesterday),
            gettext("Enqueued in the past 7 days"): DateRange(False, today - 6 * _DAY, today),
        }
        others = changelist.params.keys() - PARAMETERS.keys()
        self.kept = [(name, changelist.params[name]) for name in sorted(others)]
        for text, period in periods.items():
            yield {
                "display": text,
                "query_string": changelist.get_query_string(period.as_query()),
                "selected": period == self.period and not self.problem,
            }

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if self.period.is_of_failures:
            # The list applies this period to the events.
            return queryset
        return queryset.filter(self.period.since_start("enqueued_at"))


def asks_for_failures(request: HttpRequest) -> bool:
    return _FAILED in map(str.strip, request.GET.getlist("time"))


def _read(given: dict[str, set[str]]) -> DateRange:
    """Raises ValueError, with a message for the user, unless the values mean exactly one period."""
    for name, texts in given.items():
        if len(texts) > 1:
            text = gettext("The address has more than one value for %(field)s. Choose one.")
            raise ValueError(text % {"field": PARAMETERS[name]})
    which, first, last = (storable(min(given[name], default=""), 40) for name in PARAMETERS)
    if which not in ("", _ENQUEUED, _FAILED):
        text = gettext("There is no time called “%(text)s”. Choose Enqueued or Failed.")
        raise ValueError(text % {"text": which})
    period = DateRange(which == _FAILED, _read_day("from", first), _read_day("to", last))
    if period.first and period.last and period.first > period.last:
        text = gettext("From (%(first)s) is after To (%(last)s). Change one of them.")
        raise ValueError(text % {"first": period.first, "last": period.last})
    return period


def _read_day(name: str, text: str) -> date | None:
    if not text:
        return None
    try:
        day = parse_date(text)
    except ValueError:
        day = None
    if day is None or day.year not in _YEARS:
        problem = gettext(
            "%(field)s is “%(text)s”, which is not a date that can be used. "
            "Give the full year, the month and the day, as in %(today)s."
        )
        today = to_local(timezone.now()).date()
        raise ValueError(problem % {"field": PARAMETERS[name], "text": text, "today": today})
    return day


def _midnight(day: date) -> datetime:
    moment = datetime.combine(day, time.min)
    return timezone.make_aware(moment) if settings.USE_TZ else moment
