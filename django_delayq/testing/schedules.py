"""Fires schedules under the test clock, by the code that a worker fires them with."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import islice, takewhile
from typing import TYPE_CHECKING

from django.db import connections
from django.db.models import Q
from django.db.models.signals import post_save

from ..core import registry
from ..core.options import Options
from ..core.options.schedule import Schedule as Timing
from ..core.redaction.stored import UNREADABLE
from ..db import schedules, tables
from ..db.outbox import aliases
from ..engine.schedules import firing
from ..engine.schedules.in_code import Ticker
from ..worker.in_process.transactions import uncounted

if TYPE_CHECKING:
    from ..models import Schedule

# A test is paired with no Redis, so its rows name no installation.
_INSTALLATION = ""


class SimulatedScheduler:
    """Serves one call of run() or advance(). If `chosen` is given, only those tasks' ticks fire."""

    def __init__(self, chosen: Collection[Options] | None, end: int, max_ticks: int) -> None:
        self._end = end
        self._max_ticks = max_ticks
        self._names = None if chosen is None else {name for o in chosen for name in _names(o)}
        self._periodic = [
            found.options
            for found in registry.declarations()
            if found.options.schedule and self._is_chosen(found.options.name)
        ]
        self._tickers = list(map(Ticker, self._periodic))
        self._has_table = _has_table()
        self._database = connections[tables.schedules_alias()]
        self._counted: set[Timing] = set()

    def start(self, now: int, kept: Collection[int]) -> None:
        """Refuse a schedule with too many ticks, before anything runs."""
        for options in self._periodic:
            assert options.schedule is not None
            self._require_few_ticks(options.name, options.schedule, now)
        if rows := start_rows_at(now, kept):
            with uncounted(self._database):
                firing.take_up(_INSTALLATION, (), registry.queue_names())
            for row, timing in _with_timings(rows):
                if row.next_tick is not None and self._is_chosen(row.task):
                    self._require_few_ticks(str(row), timing, now)

    def fire(self, now: int) -> None:
        for ticker in self._tickers:
            if ticker.next_tick <= now:
                ticker.fire(now)
        if self._has_table:
            with uncounted(self._database):
                self._fire_rows(now)

    def next_tick(self, now: int) -> float:
        """The first tick after `now`. Reads the rows anew, since a job may have changed them."""
        ticks: list[float] = [ticker.next_tick for ticker in self._tickers]
        if self._has_table:
            chosen = Q() if self._names is None else Q(task__in=self._names)
            later = schedules.rows().filter(chosen, next_tick__gt=now).order_by("next_tick")
            with uncounted(self._database):
                ticks.append(later.values_list("next_tick", flat=True).first() or math.inf)
        return min(ticks, default=math.inf)

    def _fire_rows(self, now: int) -> None:
        due = list(schedules.rows().filter(next_tick__lte=now))
        for row, timing in _with_timings(due):
            if self._is_chosen(row.task):
                # A job may have made this schedule since start().
                self._require_few_ticks(str(row), timing, now)
            else:
                row.next_tick = next(timing.ticks_after(now), None)
                schedules.store_timers([row])
        for queue in sorted({row.timer_queue for row in due} & set(registry.queue_names())):
            while firing.fire_due(_INSTALLATION, queue, now):
                pass

    def _is_chosen(self, task: str) -> bool:
        return self._names is None or task in self._names

    def _require_few_ticks(self, name: str, timing: Timing, now: int) -> None:
        if timing in self._counted:
            return
        self._counted.add(timing)
        ticks = takewhile(self._end.__ge__, timing.ticks_after(now))
        if any(islice(ticks, self._max_ticks, None)):
            raise AssertionError(
                f"{name} ({timing}) would run more than {self._max_ticks:,} times in that time. "
                "Leave it out with delayq.only_schedules(), or raise delayq.max_attempts."
            )


@contextmanager
def noting_count_from(row_ids: set[int]) -> Iterator[None]:
    """Collect the rows whose timers `count_from()` sets, which look like another clock's."""
    from ..models.schedules import TIMER_FIELDS, Schedule

    def note(instance: Schedule, update_fields: object, **kwargs: object) -> None:
        if update_fields == frozenset(TIMER_FIELDS):
            row_ids.add(instance.pk)

    post_save.connect(note, Schedule)
    try:
        yield
    finally:
        post_save.disconnect(note, Schedule)


def start_rows_at(now: int, kept: Collection[int] = ()) -> list["Schedule"]:
    """Set the timers that another clock has set, as if their rows were made now. Returns all rows.

    Such a row comes from a fixture or a migration, or was made before start_at(). It would catch up
    on a tick that the test never passed, or wait for one that is years ahead.
    """
    if not _has_table():
        return []
    with uncounted(connections[tables.schedules_alias()]):
        rows = list(schedules.rows())
        for row, timing in _with_timings([row for row in rows if row.pk not in kept]):
            expected = None if row.is_paused else next(timing.ticks_after(now), None)
            if row.origin > now or (row.next_tick, row.fingerprint) != (
                expected,
                timing.fingerprint,
            ):
                row.last_job, row.skipped = "", 0
                row._set_timer(now)
                row.next_tick = None if row.is_paused else row.next_tick
                schedules.store_timers([row])
    return rows


def has_rows(task: Options) -> bool:
    return _has_table() and schedules.rows().filter(task__in=_names(task)).exists()


def _with_timings(rows: list["Schedule"]) -> Iterator[tuple["Schedule", Timing]]:
    """Leaves a broken row out. Firing it logs the error, as on a worker."""
    for row in rows:
        with suppress(*UNREADABLE):
            yield row, row.timing()


def _has_table() -> bool:
    return aliases.may_have_table(tables.schedules_alias())


def _names(task: Options) -> list[str]:
    return [name for names in task.names_by_queue().values() for name in names]
