"""Finds the schedule rows that are overdue or cannot fire, at a cost that does not grow."""

from collections.abc import Iterator
from typing import NamedTuple

from ...broker import get_server, monotonic
from ...core import registry
from ...core.conf import DEFAULT_QUEUE
from ...core.text import duration
from ...db import schedule_owners, schedules, tables
from ...db.audit import installations
from ...db.outbox import aliases

MOST_COUNTED = 1000
# In seconds. A worker that is running fires a tick sooner, even among very many.
OVERDUE = 60

NEW_REDIS = (
    "The schedules in the database do not fire, since this Redis is not the one that they have "
    "fired into. If it is meant to replace that one, run `manage.py delayq restore` on this host."
)


class Stalls(NamedTuple):
    lag: dict[str, float]  # for each declared queue, the seconds since its oldest due tick
    broken: int  # due rows whose task or queue is gone, or that cannot be read
    stranded: dict[str, int]  # by the id of an installation whose workers do not fire them
    await_restore: bool = False  # this Redis was empty and at a new address


def find() -> Stalls:
    def read() -> Stalls:
        own, now = schedule_owners.rows_of([installations.own_id()]), _now()
        # A tick of 0 stands for a timer that a worker has yet to set.
        due = own.filter(next_tick__gt=0, next_tick__lte=now)
        lag, broken = dict.fromkeys(registry.queue_names(), 0.0), 0
        for queue in schedules.distinct("timer_queue", own):
            ticks = due.filter(timer_queue=queue).values_list("next_tick", flat=True)
            if queue not in lag:
                broken += ticks[:MOST_COUNTED].count()
            elif first := ticks.order_by("next_tick").first():
                lag[queue] = (now - first) / 1000
        await_restore = installations.do_schedules_await_restore() and own.exists()
        return Stalls(lag, min(broken, MOST_COUNTED), _stranded(), await_restore)

    none = Stalls({}, 0, {})
    has_outbox = aliases.has_outbox(tables.schedules_alias())
    return schedule_owners.if_migrated(read, none) if has_outbox else none


def warnings() -> Iterator[str]:
    """Messages for operators. Inherited schedules have a reminder of their own."""
    found = find()
    if found.await_restore:
        yield NEW_REDIS
    for queue, lag in found.lag.items():
        if lag > OVERDUE:
            yield (
                f"A schedule of the queue {queue} is {duration(lag)} overdue. Check that a worker "
                "of this release serves that queue, and read its log."
            )
    if found.broken:
        yield (
            f"{_counted(found.broken)} cannot fire, as when a task has been removed. The admin's "
            "list of schedules and the worker's log say why."
        )
    yield from (_describe_stranded(*each) for each in found.stranded.items())


def stranded_warnings() -> dict[str, str]:
    """A message for each installation that has stranded rows."""
    return {owner: _describe_stranded(owner, count) for owner, count in _stranded().items()}


def _stranded() -> dict[str, int]:
    """Count the rows of each installation that is neither this one, inherited nor at work."""
    if not (known := installations.read()):
        return {}
    ours = {known.id, *schedule_owners.to_take_up(known), *known.inherited_schedule_owners}
    counts = {}
    for owner in set(schedules.distinct("installation")) - ours:
        # Under another PREFIX of this database, workers may be running.
        if owner not in installations.all_ids() or _is_overdue(owner):
            counts[owner] = schedule_owners.rows_of([owner])[:MOST_COUNTED].count()
    return counts


def _is_overdue(owner: str) -> bool:
    queues = schedules.distinct("timer_queue", schedule_owners.rows_of([owner]))
    ticks = schedules.first_ticks(owner, list(filter(None, queues)))
    return any(0 < tick < _now() - OVERDUE * 1000 for tick in ticks.values())


def _describe_stranded(owner: str, count: int) -> str:
    return (
        f"No worker fires {_counted(count)} of the installation {owner}, as after loading a "
        f'fixture or changing DELAYQ["PREFIX"]. If they should fire here, run '
        f"`manage.py delayq adopt {owner}`."
    )


def _counted(count: int) -> str:
    return f"{count:,}{'+' * (count == MOST_COUNTED)} schedule{'s' * (count != 1)}"


def _now() -> int:
    server = get_server()
    server.set_clock(DEFAULT_QUEUE)
    return round(server.clock(DEFAULT_QUEUE).not_before(monotonic()) * 1000)
