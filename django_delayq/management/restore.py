"""`delayq restore`, `disown` and `takeover`: runs them and reports their progress."""

import time
from collections.abc import Iterator
from functools import partial

from ..broker import EventStream, get_server
from ..core import registry
from ..core.conf import get_config
from ..core.job import State
from ..core.text import counted
from ..db import pairing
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
    inherited = inherited_jobs.count()
    for queue, count in inherited.items():
        verb = "would adopt" if dry_run else "adopting"
        say(f"{queue}: {verb} {counted(count, 'inherited job')}.")
    if not dry_run:
        inherited_jobs.adopt()
    found = bool(inherited)
    for queue in known_queues():
        restored = preview(queue)
        if not dry_run:
            with resumable(lambda: "What has been restored stays."):
                restored = _restore_queue(console, queue, restored.jobs.total())
        if parts := list(_parts(restored)):
            found = True
            say(f"{queue}: {'would restore' if dry_run else 'restored'} {', '.join(parts)}.")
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
    counts = inherited_jobs.count() if dry_run else inherited_jobs.disown()
    say = partial(console.say, level=0 if dry_run else 1)
    for queue, count in counts.items():
        verb = "Would cancel" if dry_run else "Cancelled"
        say(f"{verb} {counted(count, 'inherited job')} of the queue {queue}, here alone.")
    if not counts:
        say("Nothing to disown: this database has inherited no job.")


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
