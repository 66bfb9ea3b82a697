"""`delayq restore`, `disown`, `adopt` and `takeover`: runs them and reports their progress."""

import time
from collections.abc import Iterator
from functools import partial

from django.core.management.base import CommandError

from ..broker import EventStream, get_server
from ..core import registry
from ..core.conf import get_config
from ..core.job import State
from ..core.text import counted, suggest
from ..db import pairing, schedule_owners, schedules
from ..db.audit import installations
from ..engine import erasure
from ..engine.recovery import inherited_jobs
from ..engine.recovery.restore import Restored, known_queues, preview, restore_queue
from .console import Console
from .interrupts import resumable

_PROGRESS_EVERY = 2
_AUDIT_CAVEATS = {
    "failures": 'Under AUDIT="failures", only jobs that have failed before have a record.',
    "off": 'Under AUDIT="off" there are no records, so only the outbox can bring jobs back.',
}


def restore(console: Console, *, dry_run: bool) -> None:
    say = partial(console.say, level=0 if dry_run else 1)
    pairing.require(may_move=True)
    inherited, verb = inherited_jobs.count(), "would adopt" if dry_run else "adopting"
    for queue, count in inherited.items():
        say(f"{queue}: {verb} {counted(count, 'inherited job')}.")
    if schedule_count := inherited_jobs.count_schedules():
        say(f"{verb.capitalize()} {counted(schedule_count, 'inherited schedule')}.")
    if not dry_run:
        inherited_jobs.adopt()
    found = bool(inherited or schedule_count)
    for queue in known_queues():
        restored = preview(queue)
        if not dry_run:
            with resumable(lambda: "What has been restored stays."):
                restored = _restore_queue(console, queue, restored.jobs.total())
        if parts := list(_parts(restored)):
            found = True
            say(f"{queue}: {'would restore' if dry_run else 'restored'} {', '.join(parts)}.")
    if not installations.may_fire_schedules() and schedule_owners.has_any([installations.own_id()]):
        found = True
        say(f"The schedules {'would' if dry_run else 'now'} fire into this Redis.")
    if not dry_run:
        pairing.trust_redis()
        erasure.finish_all()
    if not found:
        say("Nothing to restore: Redis has every job that the database knows of.")
    elif dry_run:
        say("Nothing was changed.")
    if caveat := _AUDIT_CAVEATS.get(get_config().audit):
        say(caveat)
    for declaration in registry.declarations():
        if (level := declaration.options.audit_level) != get_config().audit:
            say(f'{declaration.options.name} has a level of its own, audit="{level}".')


def disown(console: Console, *, dry_run: bool) -> None:
    pairing.require(may_move=True)
    counts, schedule_count = inherited_jobs.count(), inherited_jobs.count_schedules()
    if not dry_run:
        inherited_jobs.disown()
    say = partial(console.say, level=0 if dry_run else 1)
    for queue, count in counts.items():
        verb = "Would cancel" if dry_run else "Cancelled"
        say(f"{verb} {counted(count, 'inherited job')} of the queue {queue}, here alone.")
    if schedule_count:
        verb = "Would delete" if dry_run else "Deleted"
        say(f"{verb} {counted(schedule_count, 'inherited schedule')}, here alone.")
    elif not counts:
        say("Nothing to disown: this database has inherited no job or schedule.")


def adopt(console: Console, owner: str) -> None:
    """Give another installation's schedules to this one."""
    known = pairing.require(may_move=True)
    own_id = known.id if known else ""
    others = set(schedules.distinct("installation")) - {own_id}
    if owner not in others:
        hint = suggest(owner, others) if others else "All schedules are this installation's."
        raise CommandError(f"No other installation {owner!r} has a schedule. {hint}")
    console.say(f"Adopted {counted(schedules.hand_over([owner], own_id), 'schedule')}.")


def take_over(console: Console) -> None:
    pairing.take_over()
    console.say(
        f"The jobs in Redis at {get_server().address} now belong to this database. Redis refuses "
        "any other."
    )
    if reminder := inherited_jobs.reminder():
        console.say(reminder)


def _restore_queue(console: Console, queue: str, total: int) -> Restored:
    run = partial(restore_queue, EventStream(get_server(), queue), check_every_job=True)
    if console.shows_progress:
        with console.progress(f"Restoring {queue}", lambda: total) as bar:
            return run(on_progress=lambda so_far: bar.show(so_far.jobs.total()))
    next_line_at = 0.0

    def print_line(so_far: Restored) -> None:
        nonlocal next_line_at
        if time.monotonic() >= next_line_at and (done := so_far.jobs.total()) < total:
            next_line_at = time.monotonic() + _PROGRESS_EVERY
            console.say(f"{queue}: {done:,} of {total:,} jobs ({done / total:.0%})")

    return run(on_progress=print_line)


def _parts(restored: Restored) -> Iterator[str]:
    unfinished, dead = restored.jobs[State.SCHEDULED], restored.jobs[State.DEAD]
    if unfinished:
        yield counted(unfinished, "unfinished job")
    if dead:
        yield counted(dead, "dead letter")
    if ended := restored.jobs.total() - unfinished - dead:
        yield f"the end of {counted(ended, 'job')}"
    if restored.indexes:
        yield "its indexes"
    if restored.pause:
        yield "its pause"
    if restored.operations:
        yield f"{counted(restored.operations, 'operation')} from the outbox"
