"""Masks a workflow's journal and messages as its run is recorded as finished.

A value passes from the run's arguments and messages to its steps, and from step to step. So one
that is a secret in any of those places is masked in all of them.
"""

import functools
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from ...core.job import RESULT, StoredJob
from ...core.redaction.scrubber import Scrubber
from ...core.text import as_text, counted
from .. import tables, workflows

logger = logging.getLogger("django_delayq.worker")

# Masking marks a payload with its job's version, and an entry is masked only once.
_MASKED_AT = 1
_RESULT = as_text(RESULT)


def close(jobs: Iterable[StoredJob]) -> None:
    """Call this before the runs' own records are masked."""
    tasks, scrubber = {job.id: job.task for job in jobs}, functools.cache(Scrubber)
    if not tasks:
        return
    steps: dict[str, list[Any]] = defaultdict(list)
    messages: dict[str, list[Any]] = defaultdict(list)
    for step in (
        workflows.entries()
        .filter(job_id__in=tasks)
        .exclude(payload="")
        .values_list("pk", "job_id", "name", "payload", "outcome", named=True)
    ):
        steps[step.job_id].append(step)
    for message in workflows.messages().filter(job_id__in=tasks):
        messages[message.job_id].append(message)
    records = tables.JobRecord.objects.using(tables.records_alias())
    for job_id, payload in records.filter(pk__in={*steps, *messages}).values_list("pk", "payload"):
        _mask(scrubber, tasks[job_id], payload, steps[job_id], messages[job_id])
    _warn_of_unread(tasks, messages)


def _mask(
    scrubber: Callable[[str], Scrubber],
    task: str,
    payload: str,
    steps: list[Any],
    messages: list[Any],
) -> None:
    results = [step.outcome[1:] if step.outcome.startswith(_RESULT) else "" for step in steps]
    known = scrubber(task).find(payload, "")
    for step, result in zip(steps, results, strict=True):
        known += scrubber(step.name).find(step.payload, result)
    for message in messages:
        known += scrubber(task).find_in_message(message.name, message.value)

    for step, result in zip(steps, results, strict=True):
        if known or scrubber(step.name).may_find_any(step.payload, result):
            masked = scrubber(step.name).scrub(step.payload, result, _MASKED_AT, known)
            if masked != (step.payload, result):
                # A short secret could be guessed from the digest of the arguments.
                outcome = _RESULT + masked[1] if result else step.outcome
                row = workflows.entries().filter(pk=step.pk)
                row.update(payload=masked[0], outcome=outcome, digest="")
    for message in messages:
        value = scrubber(task).scrub_message(message.name, message.value, known)
        if value != message.value:
            workflows.messages().filter(pk=message.pk).update(value=value)


def _warn_of_unread(tasks: dict[str, str], messages: dict[str, list[Any]]) -> None:
    """Report the messages of runs that have ended without their bodies, which report their own."""
    unread = {
        job_id: names
        for job_id, sent in messages.items()
        if (names := [message.name for message in sent if message.entry is None])
    }
    silent = workflows.runs().filter(pk__in=unread, is_finished=False)
    for job_id in silent.values_list("pk", flat=True):
        logger.warning(
            "%s %s has ended without receiving %s that it had accepted: %s",
            *(tasks[job_id], job_id, counted(len(unread[job_id]), "message")),
            ", ".join(dict.fromkeys(unread[job_id])),
        )
