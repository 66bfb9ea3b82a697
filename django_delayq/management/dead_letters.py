"""`delayq replay` and `delayq discard`: select dead letters, and act on them in batches."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from django.core.management.base import CommandError

from ..broker import Target, get_server, get_store
from ..core import registry
from ..core.job import MALFORMED, Failure, State, StoredJob
from ..core.redaction.job_text import Display
from ..core.text import counted, suggest
from ..engine import dead_letters
from ..engine.dead_letters import BulkAction
from ..engine.dependencies.affected_jobs import AffectedJobs
from ..engine.replay_checks import ReplayRefusal, why_refused
from .console import Console
from .interrupts import defer_interrupt, resumable
from .show import split_id

Options = Mapping[str, Any]
_FILTERS = ("queue", "task", "error")


def run(console: Console, verb: str, options: Options) -> None:
    """`verb` is "replay" or "discard". Only a replay can be refused."""
    if options["dry_run"]:
        _preview(console, verb, options)
        return

    def name_refused(job: StoredJob, refusal: ReplayRefusal) -> None:
        console.say(why_refused(job, refusal), level=2)

    def so_far() -> str:
        return f"{verb.title()}ed {counted(action.changed, 'dead letter')}."

    action = BulkAction(at_once=True, on_refused=name_refused)
    batches, affected = _select(verb, options), AffectedJobs(get_server())
    with (
        resumable(so_far, is_repeatable=not options["ids"]),
        console.progress(f"{verb.title()}ing", partial(_count_selected, options)) as progress,
    ):
        for batch in batches:
            if verb == "discard":
                affected.add(job.id for job in batch)
            with defer_interrupt():
                getattr(action, verb)(batch)
            progress.advance(len(batch))
    console.say(so_far())
    _report_dependents(console, affected, "will", level=2)

    left = []
    if count := action.outcomes[ReplayRefusal.KEY_TAKEN]:
        left.append(
            f"Refused {counted(count, 'dead letter')} whose key another job now has. "
            "Cancel that job, or discard the dead letter; -v2 names each."
        )
    if count := action.outcomes[ReplayRefusal.EXPIRED]:
        left.append(
            f"Refused {counted(count, 'dead letter')} whose expiry time has passed. "
            "Use `manage.py delayq discard`; -v2 names each."
        )
    if count := action.outcomes[ReplayRefusal.MALFORMED]:
        left.append(
            f"Left {counted(count, 'malformed dead letter')}, which no task can "
            "run. Use `manage.py delayq discard`; -v2 names each."
        )
    if left and options["ids"]:
        raise CommandError("\n".join(left))
    for sentence in left:
        console.say(sentence)


def _preview(console: Console, verb: str, options: Options) -> None:
    count, affected = 0, AffectedJobs(get_server())
    for batch in _select(verb, options):
        count += len(batch)
        console.say("\n".join(map(_one_line, batch)), level=0)
        if verb == "discard":
            affected.add(job.id for job in batch)
    _report_dependents(console, affected, "would", level=1)
    console.say(f"Found {counted(count, 'dead letter')}. Nothing was changed.")


def _report_dependents(console: Console, affected: AffectedJobs, will: str, level: int) -> None:
    """Counts the dependents of discarded jobs, and names them from the verbosity `level` on."""
    for jobs, fate in [
        (affected.cancelled, "be cancelled"),
        (affected.conditional, "run, once all prerequisites have ended"),
    ]:
        if jobs:
            at_least = "At least " if affected.is_incomplete else ""
            console.say(f"{at_least}{counted(len(jobs), 'dependent job')} {will} {fate}.")
            console.say("\n".join(f"  {job.id}  {job.task}" for job in jobs), level=level)
    if affected.is_incomplete:
        console.say("Not all jobs could be checked, so other dependent jobs may be affected.")


def _one_line(job: StoredJob) -> str:
    failure = str(Failure.from_outcome(job.outcome) or "")
    error = " ".join(Display(job.task, job.payload).text(failure).split())
    return f"{job.id}  {job.task}  {error:.100}"


def _select(verb: str, options: Options) -> Iterator[list[StoredJob]]:
    """Validates the options, and returns the selected dead letters in batches."""
    filters = {name: options[name] for name in _FILTERS if options[name] is not None}
    for name, value in filters.items():
        # Typically a shell variable that is not set, which must not come to mean everything.
        if not value:
            raise CommandError(f"--{name} is empty. Give it a value, or leave it out.")
    if options["ids"] and (filters or options["all"]):
        raise CommandError("Give either job ids, or --queue, --task, --error or --all; not both.")
    if not (options["ids"] or filters or options["all"]):
        raise CommandError(
            f"Say which dead letters to {verb}: give job ids, filter with --queue, --task or "
            "--error, or pass --all. Add --dry-run to see them first."
        )
    jobs = _by_id(options["ids"]) if options["ids"] else _matching(**filters)
    return dead_letters.batches(jobs)


def _count_selected(options: Options) -> int | None:
    """The number of selected dead letters, or None if counting would mean reading them all."""
    if options["ids"]:
        return len(set(options["ids"]))
    if options["task"] or options["error"]:
        return None
    return sum(get_store(name).stats().dead for name in _queues(options["queue"]))


def _queues(queue: str | None) -> Iterable[str]:
    return [registry.require_queue(queue)] if queue else registry.queue_names()


def _by_id(job_ids: Iterable[str]) -> list[StoredJob]:
    """Looks up every id first, so that a wrong one stops the command before it changes anything."""
    jobs = []
    for job_id in dict.fromkeys(job_ids):
        queue, token = split_id(job_id)
        job = get_store(queue).lookup(Target(token))
        if job is None or job.state is not State.DEAD:
            found = f"its state is {job.state}" if job else "Redis has no such job"
            raise CommandError(
                f"{job_id} is no dead letter: {found}. Nothing was changed. "
                f"`manage.py delayq show {job_id}` tells what is known of it."
            )
        jobs.append(job)
    return jobs


def _matching(
    queue: str | None = None, task: str | None = None, error: str | None = None
) -> Iterator[StoredJob]:
    found = False
    for name in _queues(queue):
        for job in dead_letters.matching(name, task, error):
            found = True
            yield job
    # Checked last, because a task that has been removed can still have dead letters.
    if task and not found and task != MALFORMED and not registry.find(task):
        names = [declaration.options.name for declaration in registry.listed()]
        raise CommandError(
            f"No task is named {task!r}, and no dead letter matches. "
            f"{suggest(task, [*names, MALFORMED])}"
        )
