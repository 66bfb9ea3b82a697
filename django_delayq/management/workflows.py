"""`delayq workflows check`: whether this code can go on with the live runs."""

from collections.abc import Iterator, Sequence

from django.core.management.base import CommandError

from ..broker import get_server, get_store
from ..core import fields, registry
from ..core.conf import get_config
from ..core.job import ENDED_STATES, StoredJob
from ..core.text import counted
from ..db.audit import checkpoints
from ..engine.recovery.diagnosis import find_losses
from ..worker.in_process.dry_runs import problem_of
from .console import Console


def check(console: Console) -> None:
    count, failed = 0, set[str]()
    with console.progress("Checking") as progress:
        for job in _live_runs(_queues()):
            # A scan may give a job twice.
            if job.id in failed:
                continue
            count += 1
            if problem := problem_of(job):
                failed.add(job.id)
                console.say(f"{job.id}  {job.task}  {problem}", level=0)
            progress.advance(1)
    runs = counted(count, "live run")
    if failed:
        raise CommandError(f"This code cannot go on with {len(failed):,} of {runs}.")
    console.say(f"This code fits {runs}." if count else "There is no live run to check.")


def _queues() -> list[str]:
    if get_config().eager:
        return registry.queue_names()
    # A queue may have left the code together with its workflow.
    queues = sorted({*registry.queue_names(), *checkpoints.queues()})
    if losses := find_losses(get_server(), queues):
        raise CommandError(
            f"Redis lacks jobs of the queue {losses[0].queue}, so its runs cannot be checked. "
            "Run `manage.py delayq restore` first."
        )
    return queues


def _live_runs(queues: Sequence[str]) -> Iterator[StoredJob]:
    for queue in queues:
        for page in get_store(queue).scan():
            for job in page:
                if job.has(fields.WORKFLOW) and job.state not in ENDED_STATES:
                    yield job
