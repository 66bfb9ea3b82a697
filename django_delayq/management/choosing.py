"""Which dead letters `delayq replay` and `delayq discard` are meant for."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from django.core.management.base import CommandError

from ..broker import Target, get_store
from ..core import registry
from ..core.job import MALFORMED, State, StoredJob
from ..core.text import suggest
from ..engine import dead_letters
from .lookup import split_id

_FILTERS = ("queue", "task", "error")


def choose(verb: str, options: Mapping[str, Any]) -> Iterator[list[StoredJob]]:
    """The dead letters in batches, each from one queue."""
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


def count_chosen(options: Mapping[str, Any]) -> int | None:
    """None if that would take reading them all."""
    if options["ids"]:
        return len(set(options["ids"]))
    if options["task"] or options["error"]:
        return None
    return sum(get_store(name).stats().dead for name in _queues(options["queue"]))


def _queues(queue: str | None) -> Iterable[str]:
    return [registry.require_queue(queue)] if queue else registry.queue_names()


def _by_id(job_ids: Iterable[str]) -> list[StoredJob]:
    """All are looked up first, so that one wrong id stops the command before it changes any."""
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
        names = [declaration.options.name for declaration in registry.declarations()]
        raise CommandError(
            f"No task is named {task!r}, and no dead letter matches. "
            f"{suggest(task, [*names, MALFORMED])}"
        )
