"""Turns periodic tasks' ticks into jobs. Any process may, since Redis accepts each tick once."""

import hashlib
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from django.db.models import QuerySet

from ...broker import Enqueue, ScriptRunner, Watermarks, get_server
from ...core import codec, ids, registry
from ...core.conf import get_config
from ...core.options import Options
from ...db import tables
from ...db.audit import lost_jobs
from ...db.audit.checkpoints import full_name

if TYPE_CHECKING:
    from ...models import Watermark

_NEVER = 2**62
# How many of a schedule's latest ticks are searched for in the records.
_LOOK_BACK = 100
# In milliseconds, as in watermark.lua: how far back a changed schedule fires, and how far ahead a
# watermark (the time up to which ticks have fired) must be to have come from a wrong clock.
_RECENT = 60_000
_WRONG_CLOCK = 3_600_000


class Fired(NamedTuple):
    ticks: int = 0
    skipped: int = 0  # of those, the ones that would have overlapped a run


class Ticker:
    """Fires one periodic task's ticks. `next_tick` is the millisecond at which the next is due."""

    def __init__(self, options: Options) -> None:
        assert options.schedule is not None
        self.name = options.name
        self.next_tick = 0
        self._schedule = options.schedule
        self._overrides = options.overrides()
        self._watermarks, *self._in_former_queues = _watermarks(options, get_server())
        # If two versions of the task name each other's queues, each can take the other's tick.
        queues = list(options.names_by_queue())
        self._wins_ties = len(queues) > 1 and options.queue == min(queues)
        self._known: int | None = None

    def fire(self, now: int) -> Fired:
        """Enqueue the ticks that are due at `now`, in milliseconds by Redis's clock."""
        self._known = self._watermarks.read(self._known)
        due, fired, skipped = self._schedule.due(self._known, now), 0, 0
        dropped = self._schedule.between(self._known, due[0] - 1) if due else None
        for ticks in self._own_among(due):
            tokens = {tick: ids.token_of_tick(self.name, tick) for tick in ticks}
            payload = codec.encode_call((), {}, self._overrides, get_config().max_payload)
            skipped += self._watermarks.advance(
                tokens, payload, takes_precedence=self._wins_ties, dropped=dropped
            )
            fired += len(ticks)
        self._known = max([self._known, *due])
        self.next_tick = next(self._schedule.ticks_after(max(now, self._known)), _NEVER)
        return Fired(fired, skipped)

    def _own_among(self, ticks: list[int]) -> Iterator[list[int]]:
        """Yield the ticks that no worker with old code has fired in the task's former queue."""
        if ticks and not self._in_former_queues:
            yield ticks
            return
        for tick in ticks:
            if all(watermarks.take(tick) for watermarks in self._in_former_queues):
                yield [tick]
            else:
                self._watermarks.mark_fired(tick, "-")


def restore_watermarks(queue: str, runner: ScriptRunner) -> None:
    """Set watermarks from the records, so that no tick fires twice and missed ones catch up."""
    periodic = _recorded_schedules(queue)
    if not periodic:
        return
    now = runner.run("read_clock", queue) // 1000
    for options in periodic:
        assert options.schedule is not None
        watermarks, *in_former_queues = _watermarks(options, runner)
        in_redis, saved = watermarks.peek(), _saved(options).first()
        fingerprint = options.schedule.fingerprint
        if saved is None or saved.millis > now + _WRONG_CLOCK:
            in_redis = max([in_redis, *(each.peek() for each in in_former_queues)])
            millis = _last_recorded_tick(options, in_redis, now) or in_redis or now
        else:
            # Redis's own watermark counts only where its ticks have had time to be recorded.
            is_changed = saved.fingerprint != fingerprint
            millis = max(saved.millis, min(now if is_changed else in_redis, now - _RECENT))
            millis = _last_recorded_tick(options, millis, now) or millis
        if saved is None or (saved.millis, saved.fingerprint) != (millis, fingerprint):
            values = {"millis": millis, "fingerprint": fingerprint}
            _saved(options).update_or_create(pk=row_name(options), defaults=values)
        watermarks.mark_fired(millis, ids.token_of_tick(options.name, millis))


def save_watermarks() -> None:
    """Save the watermarks. Call it before pruning, since a tick with no record counts as missed."""
    now = int(time.time() * 1000)
    for queue in registry.queue_names():
        for options in _recorded_schedules(queue):
            saved = _saved(options).first()
            if saved and (tick := _last_recorded_tick(options, saved.millis, now)):
                _saved(options).filter(millis__lt=tick).update(millis=tick)


def _recorded_schedules(queue: str) -> list[Options]:
    """The queue's periodic tasks whose every tick gets a record."""
    return [options for options in registry.periodic(queue) if options.audit_level == "all"]


def _last_recorded_tick(options: Options, after: int, until: int) -> int | None:
    """Find the latest recorded tick by job id, since no index leads from a task to its ticks."""
    assert options.schedule is not None
    latest, recorded = options.schedule.latest(_LOOK_BACK, after, until), list[int]()
    for queue, names in options.names_by_queue().items():
        ticks = {
            ids.join(queue, ids.token_of_tick(name, tick)): tick
            for name in names
            for tick in latest
        }
        job_ids = lost_jobs.records(queue, ticks).values_list("pk", flat=True)
        recorded += map(ticks.__getitem__, job_ids)
    return max(recorded, default=None)


def _saved(options: Options) -> QuerySet["Watermark"]:
    return tables.Watermark.objects.using(tables.records_alias()).filter(pk=row_name(options))


def row_name(options: Options) -> str:
    """The Watermark's primary key. The task's name is hashed to fit MySQL's limit on keys."""
    return f"{full_name(options.queue)} {hashlib.sha256(options.name.encode()).hexdigest():.32}"


def _watermarks(options: Options, runner: ScriptRunner) -> list[Watermarks]:
    """The task's watermarks: in its own queue, and then in each queue that its aliases name."""
    assert options.schedule is not None
    command = Enqueue.of(options, [])
    return [
        Watermarks(runner, queue, options.schedule, command._replace(names=names))
        for queue, names in options.names_by_queue().items()
    ]
