"""Stores and reads one queue's metrics: by the minute, by the half hour, and in total."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

from ..exceptions import RedisFull
from .connection.client import Client, ScriptRunner, Server, WriteId
from .connection.clock import monotonic
from .empty_queues import EmptyQueues

# Stands for the tasks that are not counted under a name of their own.
OTHER = "<other>"
# The upper ends of a histogram's bins, in seconds. One more bin takes the rest.
BOUNDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 300, 1800)
BINS = len(BOUNDS) + 1

_ROW_LENGTH = 10
# As in lua/lib/metrics.lua: a bucket's width in seconds, and how many are kept.
_PERIODS = ((60, 60), (1800, 48))
_EMPTY_BUCKET = '{"tasks":{},"ready":0,"scheduled":0,"peaks":1}'


class Timing(NamedTuple):
    """A summary of durations, in seconds."""

    count: int = 0  # type: ignore[assignment]
    total: float = 0
    longest: float = 0

    @property
    def mean(self) -> float:
        return self.total / self.count if self.count else 0

    def plus(self, other: "Timing") -> "Timing":
        longest = max(self.longest, other.longest)
        return Timing(self.count + other.count, self.total + other.total, longest)


class TaskMetrics(NamedTuple):
    succeeded: int = 0
    failed: int = 0  # attempts that failed or were lost, also those that made a dead letter
    dead: int = 0
    expired: int = 0
    duration: Timing = Timing()
    lateness: Timing = Timing()
    discarded: int = 0  # by an error that the task expects

    def plus(self, other: "TaskMetrics") -> "TaskMetrics":
        return TaskMetrics(
            self.succeeded + other.succeeded,
            self.failed + other.failed,
            self.dead + other.dead,
            self.expired + other.expired,
            self.duration.plus(other.duration),
            self.lateness.plus(other.lateness),
            self.discarded + other.discarded,
        )


class Totals(NamedTuple):
    """A task's metrics, and how many attempts fell into each histogram bin."""

    metrics: TaskMetrics = TaskMetrics()
    duration_bins: Sequence[int] = (0,) * BINS
    lateness_bins: Sequence[int] = (0,) * BINS


class Bucket(NamedTuple):
    """One interval's metrics. The depths are the highest seen, or None if no worker reported."""

    start: int  # in milliseconds
    metrics: TaskMetrics
    ready: int | None
    scheduled: int | None
    has_peak: bool = False  # else `ready` was only sampled, by workers of the first release


class Period(NamedTuple):
    width: int  # of a bucket, in seconds
    buckets: list[Bucket]  # oldest first and without gaps; the last is not over yet
    by_task: list[dict[str, TaskMetrics]]  # for each bucket

    @property
    def tasks(self) -> dict[str, TaskMetrics]:
        return self.tasks_in_last(len(self.buckets))

    def tasks_in_last(self, buckets: int) -> dict[str, TaskMetrics]:
        found: dict[str, TaskMetrics] = {}
        for tasks in self.by_task[-buckets:]:
            for task, metrics in tasks.items():
                found[task] = metrics.plus(found.get(task, TaskMetrics()))
        return found


class MetricsStore:
    """One queue's metrics, as lua/lib/metrics.lua describes. Each call is one round trip."""

    def __init__(self, runner: ScriptRunner, queue: str) -> None:
        self._runner = runner
        self._queue = queue

    def last_hour(self) -> Period:
        return self._period("hour")

    def last_day(self) -> Period:
        return self._period("day")

    def totals(self) -> dict[str, Totals]:
        rows, numbers = _parse(self._runner.run("read_totals", self._queue), _ROW_LENGTH + 2 * BINS)
        return {
            task: Totals(_task_metrics(task, row, numbers), row[_ROW_LENGTH:-BINS], row[-BINS:])
            for task, row in rows.items()
        }

    def add(self, write_id: WriteId, tasks: Mapping[str, Totals], peak: int = 0) -> None:
        """Add counts and a `peak` of ready jobs. Sending one `write_id` again adds nothing."""
        rows = (f"{task} {each.metrics.discarded} {_row(each)}" for task, each in tasks.items())
        self._runner.run("add_metrics", self._queue, "{} {} {}".format(*write_id, peak), *rows)

    def sample(self) -> float:
        """Sample the depths, at most once a minute. Returns the seconds until the next minute."""
        return int(self._runner.run("add_metrics", self._queue)) / 1000

    def _period(self, name: str) -> Period:
        width, first, texts = self._runner.run("read_metrics", self._queue, name)
        period = Period(width, [], [])
        for index, text in enumerate(texts):
            rows, numbers = _parse(text, _ROW_LENGTH)
            tasks = {task: _task_metrics(task, row, numbers) for task, row in rows.items()}
            period.by_task.append(tasks)
            together = reduce(TaskMetrics.plus, tasks.values(), TaskMetrics())
            start = (first + index * width) * 1000
            depths = numbers.get("ready"), numbers.get("scheduled")
            period.buckets.append(Bucket(start, together, *depths, "peaks" in numbers))
        return period


class DepthSampler:
    """Samples a worker's queues once a minute. An empty one of many costs a single command."""

    def __init__(self, server: Server, queues: Sequence[str]) -> None:
        self._server = server
        self._client = Client(server)
        self._empty_queues = EmptyQueues(server, queues, self._client)
        self._written: dict[tuple[str, int], int] = {}  # the last bucket, by queue and width

    def sample(self, queue: str) -> float:
        """Return the seconds until the next minute."""
        if self._empty_queues.may_skip(queue):
            # A full Redis accepts only the script.
            with suppress(RedisFull):
                return self._write_empty_buckets(queue)
        return MetricsStore(self._server, queue).sample()

    def _write_empty_buckets(self, queue: str) -> float:
        self._server.set_clock(queue)
        now = self._server.clock(queue).not_before(monotonic())
        for width, count in _PERIODS:
            if self._written.get((queue, width)) != (start := int(now // width * width)):
                key = self._server.key(queue, f"history:{width}:{start}")
                self._client.command(queue, "SET", key, _EMPTY_BUCKET, "NX", "EX", width * count)
                self._written[queue, width] = start
        return 60 - now % 60


def _row(totals: Totals) -> str:
    metrics = totals.metrics
    numbers = [metrics.succeeded, metrics.failed, metrics.dead, metrics.expired]
    for count, total, longest in (metrics.duration, metrics.lateness):
        numbers += count, round(total * 1e6), round(longest * 1e6)
    return " ".join(map(str, (*numbers, *totals.duration_bins, *totals.lateness_bins)))


def _task_metrics(task: str, row: list[int], numbers: Mapping[str, int]) -> TaskMetrics:
    duration, lateness = (Timing(row[at], row[at + 1] / 1e6, row[at + 2] / 1e6) for at in (4, 7))
    discarded = numbers.get(f"discarded {task}", 0)
    return TaskMetrics(row[0], row[1], row[2], row[3], duration, lateness, discarded)


def _parse(text: bytes | None, length: int) -> tuple[dict[str, list[int]], dict[str, int]]:
    """Return a bucket's rows and other numbers. Unreadable data is empty, to break no page."""
    try:
        sheet: dict[str, Any] = json.loads(text or b"")
        rows = {task: list(map(int, row.split())) for task, row in sheet.pop("tasks").items()}
        numbers = {name: int(number) for name, number in sheet.items()}
    except (AttributeError, KeyError, TypeError, ValueError):
        return {}, {}
    return {task: row for task, row in rows.items() if len(row) == length}, numbers
