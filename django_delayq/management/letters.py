"""`delayq replay` and `delayq discard`."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from django.core.management.base import CommandError

from ..core.job import MALFORMED, Failure, Outcome, StoredJob
from ..core.redaction.job_text import Display
from ..core.text import counted
from ..engine import dead_letters
from ..engine.dead_letters import ReplayRefusal
from .choosing import choose, count_chosen
from .console import Console
from .interrupting import resumable, undisturbed

Options = Mapping[str, Any]


def replay(console: Console, options: Options) -> None:
    tally: Counter[Outcome | ReplayRefusal] = Counter()

    def act(batch: list[StoredJob]) -> None:
        outcomes = dead_letters.replay(batch[0].queue, batch, at_once=True)
        for job, outcome in zip(batch, outcomes, strict=True):
            tally[outcome] += 1
            if outcome is ReplayRefusal.KEY_TAKEN:
                console.say(f"{job.id}: another job has its key {job.key!r}", level=2)

    def so_far() -> str:
        return (
            f"Replayed {counted(tally[Outcome.APPLIED] + tally[Outcome.PENDING], 'dead letter')}."
        )

    _work_through(console, "replay", options, act, so_far)

    left = []
    if count := tally[ReplayRefusal.KEY_TAKEN]:
        left.append(
            f"Refused {counted(count, 'dead letter')} whose key another job now has. "
            "Cancel that job, or discard the dead letter; -v2 names each."
        )
    if count := tally[ReplayRefusal.MALFORMED]:
        left.append(
            f"Left {counted(count, 'malformed dead letter')}, which no task can "
            f"run. Use `manage.py delayq discard --task '{MALFORMED}'`."
        )
    if left and options["ids"]:
        raise CommandError("\n".join(left))
    for sentence in left:
        console.say(sentence)


def discard(console: Console, options: Options) -> None:
    count = 0

    def act(batch: list[StoredJob]) -> None:
        nonlocal count
        count += dead_letters.discard_all(batch, at_once=True)

    def so_far() -> str:
        return f"Discarded {counted(count, 'dead letter')}."

    _work_through(console, "discard", options, act, so_far)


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


def _work_through(
    console: Console,
    verb: str,
    options: Options,
    act: Callable[[list[StoredJob]], None],
    so_far: Callable[[], str],
) -> None:
    batches, total = choose(verb, options), partial(count_chosen, options)
    with (
        resumable(so_far, is_repeatable=not options["ids"]),
        console.progress(f"{verb.title()}ing", total) as progress,
    ):
        for batch in batches:
            with undisturbed():
                act(batch)
            progress.advance(len(batch))
    console.say(so_far())
