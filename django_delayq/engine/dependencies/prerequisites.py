"""Finds a job's prerequisites and their results: in Redis, the outbox or the records."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from ...broker import Dependencies, Ending, Inspection, get_server, in_batches
from ...core import fields, ids
from ...core.job import ENDED_STATES, FAILURE, Failure, State, StoredJob
from ...core.options import Options
from ...core.options.retry import postponement
from ...core.text import WHY_NO_JOB, class_name
from ...db import sql, tables
from ...db.audit.reader import find_jobs
from ...db.outbox import aliases, on_commit
from ...exceptions import BrokerUnavailable, JobNotFound, PrerequisiteFailed, RetryAfter
from .. import lookup

_PAGE = 500
# Placeholders for an outcome that Redis lacks. The first release stored no result of None.
_NOT_STORED, _EVICTED = b"-", b"!"
# Redis shares a result among dependents by its job's id. An error has this prefix before the id,
# since a dead letter may yet succeed.
_ERROR_OF = "error:"


class SearchResult(NamedTuple):
    token: str
    job: StoredJob | None
    is_certain: bool  # whether a missing `job` proves that there is none


def search(queue: str, tokens: Sequence[str]) -> Iterator[SearchResult]:
    """Search the records and the outbox for jobs that Redis did not have a moment ago."""
    for start in range(0, len(tokens), _PAGE):
        page = tokens[start : start + _PAGE]
        recorded, is_complete = find_jobs(queue, page)
        for token in page:
            could_ask = token not in recorded and aliases.all_readable()
            job = recorded.get(token) or lookup.by_token(queue, token)
            yield SearchResult(token, job, is_complete and could_ask and aliases.all_readable())


def register(options: Options, dependents: Sequence[str]) -> None:
    """Make Redis keep the prerequisites' outcomes for these jobs. Raises if one does not exist."""
    # What cannot be checked now is left to the worker that links the dependents.
    for queue, tokens in ids.by_queue(options.after).items():
        try:
            ends = Dependencies(get_server().breaker, queue).watch(
                dict.fromkeys(tokens, dependents), link=False
            )
        except BrokerUnavailable:
            return
        own = on_commit.uncommitted_among(tokens)
        unknown = [token for token in tokens if not ends[token] and token not in own]
        if unknown and (token := sql.outside_event_loop(partial(_first_absent, queue, unknown))):
            raise JobNotFound(
                f"{options.name}: after names {ids.join(queue, token)}, but there is no such job: "
                f"it {WHY_NO_JOB}"
            )


def _first_absent(queue: str, tokens: Sequence[str]) -> str | None:
    def find_first() -> str | None:
        results = search(queue, tokens)
        return next((token for token, job, is_certain in results if is_certain and not job), None)

    # Catch more than outages, since a test case may forbid queries.
    with suppress(Exception):
        return sql.in_savepoint(tables.records_alias(), find_first)
    return None


def unmet(job: StoredJob) -> list[str]:
    """The ids of the prerequisites whose success has not yet reached a waiting job."""
    job_ids = job.prerequisites
    met = Dependencies(get_server(), job.queue).outcomes(job.token, job_ids)
    return [job_id for job_id in job_ids if job_id not in met]


def unended(job: StoredJob) -> list[str]:
    """The ids of the prerequisites that Redis has, and that have not ended."""
    return [
        found.id
        for queue, tokens in ids.by_queue(job.prerequisites).items()
        for batch in in_batches(tokens, len)
        for found in Inspection(get_server(), queue).summaries(batch)
        if found.state not in ENDED_STATES
    ]


def failed_outcome(job_id: str, state: State | None) -> bytes:
    """The error that a dependent gets for a prerequisite that ended without succeeding."""
    message = f"Its prerequisite {job_id} ended {state}."
    return Failure.cleaned(class_name(PrerequisiteFailed), message).to_outcome()


def as_kept(job_id: str, ending: Ending) -> tuple[str, bytes]:
    """The name and outcome under which Redis keeps a prerequisite's end for a conditional job."""
    state, outcome = ending
    if state is State.SUCCEEDED:
        return job_id, outcome
    # The outcome of a job that was cancelled or expired may be that of an earlier attempt.
    if state not in (State.DEAD, State.DISCARDED) or not outcome.startswith(FAILURE):
        outcome = failed_outcome(job_id, state)
    return _ERROR_OF + job_id, outcome


def outcomes(job: StoredJob) -> list[tuple[str, bytes]]:
    """The id and the outcome of each prerequisite of a job that has started."""
    job_ids = job.prerequisites
    if cause := job.get(fields.CAUSE):
        return [(job_id, Failure(*cause).to_outcome()) for job_id in job_ids]
    may_have_failed = job.has(fields.CONDITION) or job.has(fields.IS_HANDLER)
    names = [*job_ids, *(_ERROR_OF + job_id for job_id in job_ids if may_have_failed)]
    kept = Dependencies(get_server(), job.queue).outcomes(job.token, names)
    found = {name.removeprefix(_ERROR_OF): outcome for name, outcome in kept.items()}
    # A job that was restored after its wait was over has none of these outcomes in Redis.
    missing = [each for each in job_ids if found.get(each) in (None, _NOT_STORED, _EVICTED)]
    for queue, tokens in ids.by_queue(missing).items():
        for token, lost, _ in sql.outside_event_loop(
            partial(list[SearchResult], search(queue, tokens))
        ):
            if lost is None and found.get(ids.join(queue, token)) == _NOT_STORED:
                found[ids.join(queue, token)] = b""
                continue
            if lost and lost.state not in ENDED_STATES:
                # Redis has lost the prerequisite's success too, so wait until it has run again.
                raise RetryAfter(postponement(job.number(fields.POSTPONEMENTS)))
            if lost is None or not (may_have_failed or lost.state is State.SUCCEEDED):
                raise JobNotFound(
                    f"Redis has lost the result of {ids.join(queue, token)}, and no record has it."
                )
            _, found[lost.id] = as_kept(lost.id, Ending(lost.state, lost.outcome))
    return [(job_id, found[job_id]) for job_id in job_ids]
