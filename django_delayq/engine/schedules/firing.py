"""Fires the schedules that are rows. Any number of processes may, since each locks its rows.

One transaction puts the ticks' jobs into the outbox and sets the rows' next ticks. So a tick makes
one job, whatever becomes of the process, of Redis or of that job.
"""

import functools
import hashlib
import logging
import math
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, NamedTuple

from ...broker import Enqueue
from ...core import fields, ids, registry
from ...core.conditional import join_payload, split_payload
from ...core.options import Options
from ...core.options.schedule import Schedule as Timing
from ...core.redaction.stored import secrets_override
from ...core.time_values import When
from ...db import schedules
from ...db.audit import installations
from ...db.outbox.operations import Operation
from ...db.throttled_log import log_throttled
from . import tick_jobs

if TYPE_CHECKING:
    from ...models import Schedule

BATCH = 500
# Workers learn of a new schedule within this many milliseconds, so no tick is missed until then.
_LEARNT_WITHIN = 2000
_MOST_ON_TIME = 200
_SKIPPED = "%s: skipped a tick, since its last run is not over. Other schedules may have too."


class _Plan(NamedTuple):
    due: list[int]
    next_tick: int | None


def fire_due(installation: str, queue: str, now: int, fired_until: int = 0) -> int:
    """Fire a batch of the queue's due schedules, and return how many rows that dealt with.

    Ticks up to `fired_until` fired before the database went back in time, and are passed over.
    """
    operations = list[Operation]()
    # Most rows of a batch share their timing and their tick with others.
    plan = functools.cache(functools.partial(_plan, now, fired_until))
    with schedules.firing_transaction():
        rows = schedules.lock_due(installation, queue, now, BATCH)
        going = tick_jobs.going_among([row.last_job for row in rows if not row.overlap], now)
        for row in rows:
            try:
                operations += _fire(
                    row, now, plan, is_going=row.last_job in going and not row.overlap
                )
            # Whatever is wrong with one row, the others must fire.
            except Exception as error:
                row.timer_queue = ""
                log_throttled("The schedule %s cannot fire: %s", row, error, level=logging.ERROR)
        schedules.store_timers(rows)
        tick_jobs.submit_in_batches(operations)
    return len(rows)


def _fire(
    row: "Schedule", now: int, plan: "functools._lru_cache_wrapper[_Plan]", *, is_going: bool
) -> list[Operation]:
    """Advance the row's timer, and return the enqueues for the ticks that it has passed."""
    # A write that bypassed the model, as in a migration, leaves a timer that does not fit the row.
    if row.is_paused:
        row.next_tick = None
        return []
    options, timing = row.job_options(), row.timing()
    if timing.fingerprint != row.fingerprint:
        row._set_timer(now)
        return []
    due, next_tick = plan(timing, row.next_tick)
    operations = [] if is_going else [_enqueue_tick(row, options, tick) for tick in due]
    row.next_tick = next_tick
    if operations:
        row.last_job, row.skipped = ids.join(options.queue, operations[-1].tokens[0]), 0
    elif due:
        row.skipped += len(due)
        log_throttled(_SKIPPED, row, level=logging.INFO)
    return operations


def _plan(now: int, fired_until: int, timing: Timing, first_tick: int) -> _Plan:
    first_tick = max(first_tick, fired_until + 1)
    if now - first_tick <= _LEARNT_WITHIN:
        due = timing.latest(_MOST_ON_TIME, first_tick - 1, now)
    else:
        due = timing.due(first_tick - 1, now)
    return _Plan(due, next(timing.ticks_after(now), None))


def _enqueue_tick(row: "Schedule", options: Options, tick: int) -> Operation:
    when = When(at_millis=tick + math.ceil(options.when.delay * 1000), is_fixed=True)
    command = enqueue_of(row, options, ids.token_of_row(row.pk, tick))
    return Operation(
        options.queue,
        command._replace(when=when, extras={**command.extras, fields.TICK.name: tick}),
    )


def enqueue_of(row: "Schedule", options: Options, token: str) -> Enqueue:
    """The command for one run of a schedule, with its arguments and options."""
    args, kwargs, context = split_payload(row.payload.encode())
    overrides = options.overrides() | context | {fields.SCHEDULE.name: row.key}
    overrides |= secrets_override(options.name, args)
    command = Enqueue.of(options, [(token, join_payload(args, kwargs, overrides))])
    extras = dict(command.extras)
    if row.about:
        extras[fields.ABOUT.name] = row.about
    if not row.overlap:
        # 46 bits, since Lua's JSON keeps 14 digits.
        digest = hashlib.sha256(f"{options.name} {row.key}".encode()).digest()
        extras[fields.LOCK.name] = int.from_bytes(digest[:6]) >> 2
    return command._replace(extras=extras)


def take_up(installation: str, former_ids: Iterable[str], queues: Collection[str]) -> None:
    """Make the workers of `queues` fire the rows that are theirs but that they would not find.

    Those are the rows of a task that has changed its queue or has come back, and the rows that were
    written without an installation's id or under one that has been adopted.
    """
    if not installations.is_needed():
        # All rows in a test's database are its own, whichever installation a fixture came from.
        former_ids = schedules.distinct("installation")
    schedules.hand_over(former_ids, installation)
    for task in schedules.distinct("task"):
        if declaration := registry.find(task):
            of_task = schedules.rows().filter(task=task)
            for timer_queue in set(schedules.distinct("timer_queue", of_task)).difference(queues):
                schedules.move_timers(task, timer_queue, declaration.options.queue, queues)
