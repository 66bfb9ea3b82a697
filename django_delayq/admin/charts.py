"""The overview's charts, as bars that a template draws in SVG. They need no script or library."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from django.utils import dateformat
from django.utils.formats import number_format
from django.utils.translation import gettext

from ..broker import Bucket, Period, TaskMetrics, Timing
from ..core.labels import span
from ..core.time_values import from_millis, to_local

_HEIGHT = 100
# The minimum height of a bar, so that one failure among thousands still shows.
_LEAST_HEIGHT = 1.5


class Series(NamedTuple):
    name: str
    value: Callable[[Bucket], float | None]


class Bar(NamedTuple):
    """One bar. Its coordinates are strings, because a template would localize numbers."""

    x: str
    tooltip: str
    layers: list[tuple[int, str, str]]  # the series, the top and the height of each


class Chart(NamedTuple):
    kind: str
    title: str
    headline: str
    legend: list[str]
    width: str
    top: str
    bars: list[Bar]
    times: list[str]


def draw(periods: Sequence[Period]) -> list[Chart]:
    """Builds the four charts from the metrics of one or more queues."""
    buckets = _combined(periods)
    whole = reduce(TaskMetrics.plus, (bucket.metrics for bucket in buckets))
    peak = max((bucket.ready or 0 for bucket in buckets), default=0)
    step = span(periods[0].width) if periods[0].width > 60 else gettext("minute")
    per_step = gettext("succeeded per %(step)s") % {"step": step}
    throughput = [Series(per_step, lambda bucket: bucket.metrics.succeeded)]
    failures = [
        Series(gettext("failed attempts"), lambda bucket: bucket.metrics.failed),
        Series(gettext("new dead letters"), lambda bucket: bucket.metrics.dead),
    ]
    depth = [Series(gettext("most jobs ready at once"), lambda bucket: bucket.ready)]
    lateness = [
        Series(gettext("worst"), lambda bucket: _longest(bucket.metrics.lateness)),
        Series(gettext("average"), lambda bucket: _mean(bucket.metrics.lateness)),
    ]
    average = _mean(whole.lateness)
    return [
        _chart("throughput", gettext("Throughput"), _count(whole.succeeded), buckets, throughput),
        _chart("failures", gettext("Failures"), _count(whole.failed), buckets, failures),
        _chart(
            "depth", gettext("Depth"), gettext("peak %(n)s") % {"n": _count(peak)}, buckets, depth
        ),
        _chart(
            "lateness",
            gettext("Lateness"),
            "" if average is None else gettext("average %(time)s") % {"time": span(average)},
            buckets,
            lateness,
            span,
        ),
    ]


def _combined(periods: Sequence[Period]) -> list[Bucket]:
    """Sums the queues' buckets by start time, since a new one may begin between two reads."""
    combined: dict[int, Bucket] = {}
    for bucket in (bucket for period in periods for bucket in period.buckets):
        if other := combined.get(bucket.start):
            depths = [depth for depth in (other.ready, bucket.ready) if depth is not None]
            bucket = bucket._replace(
                metrics=bucket.metrics.plus(other.metrics), ready=sum(depths) if depths else None
            )
        combined[bucket.start] = bucket
    return [combined[start] for start in sorted(combined)][-len(periods[0].buckets) :]


def _count(value: float) -> str:
    return number_format(round(value), force_grouping=True)


def _chart(
    kind: str,
    title: str,
    headline: str,
    buckets: Sequence[Bucket],
    series: Sequence[Series],
    format_value: Callable[[float], str] = _count,
) -> Chart:
    values = [[each.value(bucket) for each in series] for bucket in buckets]
    top = _round_up(max(value or 0 for row in values for value in row))
    bars = []
    for x, (bucket, row) in enumerate(zip(buckets, values, strict=True)):
        if not any(row):
            continue
        values_text = (
            f"{each.name}: {format_value(value or 0)}"
            for each, value in zip(series, row, strict=True)
        )
        heights = [value and max(_LEAST_HEIGHT, _HEIGHT * value / top) for value in row]
        layers = [
            (layer, f"{_HEIGHT - height:.1f}", f"{height:.1f}")
            for layer, height in enumerate(heights, start=3 - len(series))
            if height
        ]
        bars.append(Bar(f"{x}.1", "\n".join([_clock(bucket.start), *values_text]), layers))
    times = [_clock(buckets[0].start), _clock(buckets[len(buckets) // 2].start), gettext("now")]
    legend = [each.name for each in series]
    return Chart(
        kind,
        title,
        headline,
        legend,
        str(len(buckets)),
        format_value(top) if top else "",
        bars,
        times,
    )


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
