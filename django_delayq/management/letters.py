"""`delayq replay` and `delayq discard`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from django.core.management.base import CommandError

from ..core.job import MALFORMED, Failure, StoredJob
from ..core.redaction.job_text import Display
from ..core.text import counted
from ..engine.dead_letters import BulkAction, ReplayRefusal
from .choosing import choose, count_chosen
from .console import Console
from .interrupting import resumable, undisturbed

Options = Mapping[str, Any]


def replay(console: Console, options: Options) -> None:
    def name_refused(job: StoredJob) -> None:
        console.say(f"{job.id}: another job has its key {job.key!r}", level=2)

    action = BulkAction(at_once=True, on_key_taken=name_refused)
    _run_batches(console, "replay", options, action)

    left = []
    if count := action.outcomes[ReplayRefusal.KEY_TAKEN]:
        left.append(
            f"Refused {counted(count, 'dead letter')} whose key another job now has. "
            "Cancel that job, or discard the dead letter; -v2 names each."
        )
    if count := action.outcomes[ReplayRefusal.MALFORMED]:
        left.append(
            f"Left {counted(count, 'malformed dead letter')}, which no task can "
            f"run. Use `manage.py delayq discard --task '{MALFORMED}'`."
        )
    if left and options["ids"]:
        raise CommandError("\n".join(left))
    for sentence in left:
        console.say(sentence)


def discard(console: Console, options: Options) -> None:
    _run_batches(console, "discard", options, BulkAction(at_once=True))


def preview(console: Console, verb: str, options: Options) -> None:
    count = 0
    for batch in choose(verb, options):
        count += len(batch)
        console.say("\n".join(map(_one_line, batch)), level=0)
    console.say(f"Found {counted(count, 'dead letter')}. Nothing was changed.")


def _one_line(job: StoredJob) -> str:
    failure = str(Failure.from_outcome(job.outcome) or "")
    error = " ".join(Display(job.task, job.payload).text(failure).split())
    return f"{job.id}  {job.task}  {error:.100}"


def _run_batches(console: Console, verb: str, options: Options, action: BulkAction) -> None:
    def so_far() -> str:
        return f"{verb.title()}ed {counted(action.changed, 'dead letter')}."

    batches, total = choose(verb, options), partial(count_chosen, options)
    with (
        resumable(so_far, is_repeatable=not options["ids"]),
        console.progress(f"{verb.title()}ing", total) as progress,
    ):
        for batch in batches:
            with undisturbed():
                getattr(action, verb)(batch)
            progress.advance(len(batch))
    console.say(so_far())
