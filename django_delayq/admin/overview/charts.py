"""The overview's charts, as bars that a template draws in SVG. They need no script or library."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from django.utils import dateformat
from django.utils.translation import gettext

from ...broker import Bucket, Period, TaskMetrics, Timing
from ...core.labels import span, whole_number
from ...core.time_values import from_millis, to_local

_HEIGHT = 100
# The minimum height of a bar, so that one failure among thousands still shows.
_LEAST_HEIGHT = 1.5


class QueueHistory(NamedTuple):
    queue: str
    period: Period
    ready: int  # now
    has_worker: bool

    @property
    def was_measured(self) -> bool:
        return any(bucket.ready is not None for bucket in self.period.buckets)


class Coverage(NamedTuple):
    """How much of a period the workers' figures cover."""

    has_any: bool
    has_gaps: bool
    left_out: list[str]  # the queues without any figures, beside others that have some

    @property
    def is_complete(self) -> bool:
        return not self.has_gaps and not self.left_out


class CombinedBucket(NamedTuple):
    """One bar's worth of time, in all the charted queues."""

    start: int
    metrics: TaskMetrics
    peaks: list[int]  # of the queues that had any job ready
    has_counts: bool  # every queue's attempts were counted
    has_peaks: bool  # every queue's peak is known


class Series(NamedTuple):
    name: str
    value: Callable[[CombinedBucket], float | None]


class Bar(NamedTuple):
    """One bar. Its coordinates are strings, because a template would localize numbers."""

    x: str
    tooltip: str
    layers: list[tuple[int, str, str]]  # the series, the top and the height of each


class Gap(NamedTuple):
    """A run of intervals that were not fully measured."""

    start: str
    end: str
    tooltip: str


class Chart(NamedTuple):
    kind: str
    title: str
    headline: str
    legend: list[str]
    width: str
    top: str
    bars: list[Bar]
    gaps: list[Gap]
    blank: str  # what to say if there are no bars
    times: list[str]


def draw(histories: Sequence[QueueHistory]) -> list[Chart]:
    """Builds the four charts from the metrics of one or more queues."""
    intervals = _intervals(histories)
    whole = reduce(TaskMetrics.plus, (interval.metrics for interval in intervals))
    width = histories[0].period.width
    step = span(width) if width > 60 else gettext("minute")
    per_step = gettext("succeeded per %(step)s") % {"step": step}
    throughput = [Series(per_step, lambda interval: interval.metrics.succeeded)]
    failures = [
        Series(gettext("failed attempts"), lambda interval: interval.metrics.failed),
        Series(gettext("new dead letters"), lambda interval: interval.metrics.dead),
    ]
    lateness = [
        Series(gettext("worst"), lambda interval: _longest(interval.metrics.lateness)),
        Series(gettext("average"), lambda interval: _mean(interval.metrics.lateness)),
    ]
    average = _mean(whole.lateness)
    late = "" if average is None else gettext("average %(time)s") % {"time": span(average)}
    peak, depth = _depth(intervals)
    chart = partial(_chart, intervals)
    return [
        chart("throughput", gettext("Throughput"), whole_number(whole.succeeded), throughput),
        chart("failures", gettext("Failures"), whole_number(whole.failed), failures),
        chart("depth", gettext("Depth"), peak, [depth], is_known=attrgetter("has_peaks")),
        chart("lateness", gettext("Lateness"), late, lateness, format_value=span),
    ]


def coverage(histories: Sequence[QueueHistory]) -> Coverage:
    unmeasured = [history.queue for history in histories if not history.was_measured]
    has_any = len(unmeasured) < len(histories)
    has_gaps = not all(interval.has_peaks for interval in _intervals(histories))
    return Coverage(has_any, has_gaps, unmeasured if has_any else [])


def _intervals(histories: Sequence[QueueHistory]) -> list[CombinedBucket]:
    """Joins the queues' buckets by start time, since a new one may begin between two reads."""
    starts = [bucket.start for bucket in histories[0].period.buckets]
    by_start: dict[int, list[tuple[Bucket, int]]] = {start: [] for start in starts}
    for history in histories:
        for bucket in _with_present(history):
            ready_now = history.ready if bucket.start == starts[-1] else 0
            # A queue that no worker serves would otherwise put gaps over all the others.
            if bucket.start in by_start and (history.was_measured or ready_now):
                by_start[bucket.start].append((bucket, max(bucket.ready or 0, ready_now)))
    return [_interval(start, by_start[start]) for start in starts]


def _with_present(history: QueueHistory) -> list[Bucket]:
    """The buckets, with the current one as measured if a worker's first report is on its way."""
    *past, present = history.period.buckets
    if history.has_worker and present.ready is None and past[-1].ready is not None:
        present = present._replace(ready=0, has_peak=past[-1].has_peak)
    return [*past, present]


def _interval(start: int, found: Sequence[tuple[Bucket, int]]) -> CombinedBucket:
    buckets = [bucket for bucket, _ in found]
    return CombinedBucket(
        start,
        reduce(TaskMetrics.plus, (bucket.metrics for bucket in buckets), TaskMetrics()),
        [peak for _, peak in found if peak],
        has_counts=bool(buckets) and all(bucket.ready is not None for bucket in buckets),
        has_peaks=bool(buckets) and all(bucket.has_peak for bucket in buckets),
    )


def _depth(intervals: Sequence[CombinedBucket]) -> tuple[str, Series]:
    """The depth's headline and series. Queues may peak at different moments of an interval."""
    highest = max(intervals, key=lambda interval: sum(interval.peaks))
    is_sum = len(highest.peaks) > 1
    headline = gettext("sum of the queues' peaks %(n)s") if is_sum else gettext("peak %(n)s")
    if any(len(interval.peaks) > 1 for interval in intervals):
        name = gettext("most jobs ready at once in each queue, added up")
    else:
        name = gettext("most jobs ready at once")
    series = Series(name, lambda interval: sum(interval.peaks))
    return headline % {"n": whole_number(sum(highest.peaks))}, series


def _chart(
    intervals: Sequence[CombinedBucket],
    kind: str,
    title: str,
    headline: str,
    series: Sequence[Series],
    *,
    format_value: Callable[[float], str] = whole_number,
    is_known: Callable[[CombinedBucket], bool] = attrgetter("has_counts"),
) -> Chart:
    values = [[each.value(interval) for each in series] for interval in intervals]
    top = _round_up(max(value or 0 for row in values for value in row))
    bars = []
    for x, (interval, row) in enumerate(zip(intervals, values, strict=True)):
        if not any(row):
            continue
        lines = [
            f"{each.name}: {format_value(value or 0)}"
            for each, value in zip(series, row, strict=True)
        ]
        if not is_known(interval):
            lines.append(gettext("measured only in part"))
        heights = [value and max(_LEAST_HEIGHT, _HEIGHT * value / top) for value in row]
        layers = [
            (layer, f"{_HEIGHT - height:.1f}", f"{height:.1f}")
            for layer, height in enumerate(heights, start=3 - len(series))
            if height
        ]
        bars.append(Bar(f"{x}.1", "\n".join([_clock(interval.start), *lines]), layers))
    gaps = list(_gaps(intervals, is_known))
    if not bars and not any(map(is_known, intervals)):
        headline, blank = gettext("not measured"), ""
    else:
        blank = gettext("None while measured") if gaps else gettext("None in this period")
    middle = intervals[len(intervals) // 2]
    return Chart(
        kind,
        title,
        headline,
        [each.name for each in series],
        str(len(intervals)),
        format_value(top) if top else "",
        bars,
        gaps,
        blank,
        [_clock(intervals[0].start), _clock(middle.start), gettext("now")],
    )


def _gaps(
    intervals: Sequence[CombinedBucket], is_known: Callable[[CombinedBucket], bool]
) -> Iterator[Gap]:
    start = 0
    for known, run in groupby(intervals, is_known):
        end = start + len(list(run))
        if not known:
            until = _clock(intervals[end].start) if end < len(intervals) else gettext("now")
            times = {"start": _clock(intervals[start].start), "end": until}
            yield Gap(str(start), str(end), gettext("%(start)s to %(end)s: not measured") % times)
        start = end


def _round_up(value: float) -> float:
    """Rounds up to a number that reads well at the top of a scale."""
    if value <= 0:
        return 0
    unit: float = 10 ** math.floor(math.log10(value))
    if value < 3 * unit and unit != 1:
        unit /= 5
    return math.ceil(value / unit) * unit


def _clock(millis: int) -> str:
    return dateformat.format(to_local(from_millis(millis)), "H:i")


def _longest(timing: Timing) -> float | None:
    return timing.longest if timing.count else None


def _mean(timing: Timing) -> float | None:
    return timing.mean if timing.count else None
