"""Restarts the schedules that fired while Redis's clock was far ahead.

Their next ticks are as far ahead, so they would stop. No index finds them, so a `Watermark` keeps
the time at which a queue's rows last fired, and they are searched only if it lies ahead.
"""

import logging
from contextlib import suppress
from typing import TYPE_CHECKING

from django.db import transaction
from django.db.models import QuerySet

from ...broker import get_server
from ...core.redaction.stored import UNREADABLE
from ...db import schedules, sql, tables
from ...db.audit import checkpoints, paging

if TYPE_CHECKING:
    from ...models import Schedule, Watermark

logger = logging.getLogger("django_delayq.worker")

# In milliseconds, as for schedules in code. After a shorter step back, ticks wait for the clock.
WRONG_CLOCK = 3_600_000


def note_firing(queue: str, now: int) -> None:
    _watermarks().get_or_create(pk=_name(queue), defaults={"millis": now})
    _watermarks().filter(pk=_name(queue), millis__lt=now).update(millis=now)


def restart_schedules(installation: str, queue: str) -> None:
    """If the clock has gone back since the queue's rows fired, set their timers from now."""
    noted = _watermarks().filter(pk=_name(queue))
    if not (watermark := noted.first()):
        return
    now = get_server().breaker.run("read_clock", queue) // 1000
    if watermark.millis <= now + WRONG_CLOCK:
        return
    logger.warning("Redis's clock has gone back, so the schedules of %s go on from now.", queue)
    ahead = schedules.rows().filter(
        installation=installation, timer_queue=queue, next_tick__gt=now + WRONG_CLOCK
    )
    after = 0
    while True:
        with transaction.atomic(ahead.db):
            sql.lock_if_sqlite(ahead.db, tables.Schedule)
            rows = list(
                ahead.filter(pk__gt=after).select_for_update().order_by("pk")[: paging.SIZE]
            )
            for row in rows:
                with suppress(*UNREADABLE):
                    _restart(row, now, watermark.millis)
            schedules.store_timers(rows)
        if not rows:
            break
        after = rows[-1].pk
    noted.update(millis=now)


def _restart(row: "Schedule", now: int, wrong_time: int) -> None:
    # A row that `count_from` has put off beyond the wrong time stays put off.
    if row.origin > wrong_time + WRONG_CLOCK:
        return
    if row._last_tick() > now + WRONG_CLOCK:
        row.last_job = ""
    row.origin = min(row.origin, now)
    row.next_tick = row._tick_after(now)


def _watermarks() -> QuerySet["Watermark"]:
    return tables.Watermark.objects.using(tables.records_alias())


def _name(queue: str) -> str:
    return f"{checkpoints.full_name(queue)} clock"
