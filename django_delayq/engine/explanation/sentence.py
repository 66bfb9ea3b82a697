"""The one sentence on why a job has not started, which its page and `delayq show` both print."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from django.db import Error
from django.utils.translation import gettext, pgettext

from ...broker import Target, get_store, worker_name
from ...core import fields
from ...core.conf import get_config
from ...core.job import FINISHED_STATES, State, StoredJob
from ...exceptions import BrokerError, ForeignRedis
from .. import lookup
from ..run_history import is_started_run
from . import causes
from .causes import Cause, Situation, Step, StepKind, timestamp


class Explanation(NamedTuple):
    """A sentence in the active language, and the steps that would help."""

    sentence: str
    steps: tuple[Step, ...] = ()


def explain(job: StoredJob) -> Explanation | None:
    """Says what keeps a job from starting, and what would start it. None for a finished job."""
    if job.state in FINISHED_STATES:
        return None
    try:
        situation = Situation(job)
        if job.state is State.PENDING and situation.redis.is_stored:
            # It has been sent since the caller read it.
            sent = get_store(job.queue).lookup(Target(job.token))
            return explain(sent) if sent else None
        if job.state is not State.PENDING and not situation.redis.is_stored:
            if _has_finished(job):
                return None
            if not belongs_in_redis(job):
                return Explanation(
                    gettext(
                        "Redis does not have it and its record is not kept up to date, "
                        "so whether it has run is not known."
                    )
                )
        elif job.state is State.RUNNING:
            return _running(situation)
        return _unstarted(situation, causes.find(situation))
    except BrokerError as error:
        return during_outage(job, error)


def during_outage(job: StoredJob, error: Exception) -> Explanation | None:
    """What `explain` returns if Redis fails, for a caller that knows it has failed."""
    if job.state in FINISHED_STATES:
        return None
    if isinstance(error, ForeignRedis):
        return Explanation(
            gettext("Redis belongs to another database, so what this job waits for is not known.")
        )
    if is_started_run(job):
        text = gettext("Redis is unavailable, so whether the run has continued is not known.")
        return Explanation(text)
    return Explanation(
        gettext(
            "Redis is unavailable, so whether it has started, or what it waits for, is not known."
        )
    )


def belongs_in_redis(job: StoredJob) -> bool:
    """Whether Redis should have the job. With auditing off, its record may just be stale."""
    may_change = job.state not in FINISHED_STATES and job.state is not State.PENDING
    return may_change and (job.get(fields.AUDIT_LEVEL) == 2 or get_config().audit != "off")


def _has_finished(job: StoredJob) -> bool:
    """Whether Redis lacks the job only because it has finished since the caller read it."""
    with suppress(Error):
        latest = lookup.by_token(job.queue, job.token)
        return latest.state in FINISHED_STATES if latest else belongs_in_redis(job)
    return False


def _running(situation: Situation) -> Explanation:
    job, redis = situation.job, situation.redis
    named = {"name": worker_name(job.owner, situation.workers), "queue": job.queue}
    if get_config().eager:
        return Explanation(gettext("It is running in its caller, since eager mode is on."))
    if 0 < redis.lease_ends <= redis.now:
        if any(worker.name != named["name"] for worker in situation.serving):
            text = gettext(
                "Its worker %(name)s has gone silent, so it may not be running; "
                "another worker of the queue will count the attempt as lost."
            )
            return Explanation(text % named, (Step(StepKind.CHECK_WORKERS),))
        text = gettext(
            "Its worker %(name)s has gone silent, so it may not be running; "
            "it stays so until that worker returns or another is started for the queue “%(queue)s”."
        )
        return Explanation(text % named, (Step(StepKind.START_WORKER, job.queue),))
    # Redis cannot tell a job that runs from one that a process has prefetched.
    if job.cancel_requested and job.has(fields.WORKFLOW):
        text = gettext(
            "The worker %(name)s has claimed it; it was cancelled, and may undo its work first."
        )
    elif job.number(fields.CANCEL_REQUESTED) == fields.INTERRUPT:
        text = gettext(
            "The worker %(name)s has claimed it; it was cancelled since, and is being interrupted."
        )
    elif job.cancel_requested:
        text = gettext(
            "The worker %(name)s has claimed it; it was cancelled since, and will not be retried, "
            "but it stops early only if its task checks for a cancel or is interrupted."
        )
    elif job.has(fields.CANCEL_REQUESTED):
        text = gettext(
            "The worker %(name)s has claimed it; it was replaced since, and will not be retried."
        )
    else:
        text = gettext("The worker %(name)s has claimed it, and is running it or is about to.")
    return Explanation(text % named)


def _unstarted(situation: Situation, found: list[Cause]) -> Explanation:
    job = situation.job
    # A replay renews an expiry, or else the dead letter's own cause says that it has passed.
    expires = 0 if job.state is State.DEAD else max(0, job.number(fields.EXPIRES_AT))
    values = {"time": timestamp(expires)}
    if final := [cause for cause in found if not cause.condition]:
        text, found = gettext("It will not start, because %(reasons)s."), final
    elif 0 < expires < situation.redis.now:
        text, found = gettext("It will not start, because it expired at %(time)s."), []
    elif late := [cause for cause in found if 0 < expires < cause.until]:
        text = gettext("It will expire at %(time)s before it can start, because %(reasons)s.")
        found = late
    elif not found:
        text = gettext("It is due, and nothing was found that keeps it from starting.")
    elif not expires and is_started_run(job):
        values["conditions"] = _listed(cause.condition for cause in found)
        if all(cause.is_due_time for cause in found):
            text = gettext("The run has not continued because %(reasons)s.")
        else:
            text = gettext(
                "The run has not continued because %(reasons)s; it can once %(conditions)s."
            )
    elif not expires and all(cause.is_due_time for cause in found):
        if job.attempts:
            text = gettext("It has not started again because %(reasons)s.")
        else:
            text = gettext("It has not started because %(reasons)s.")
    else:
        if job.attempts:
            text = gettext("It has not started again because %(reasons)s; %(outlook)s.")
        else:
            text = gettext("It has not started because %(reasons)s; %(outlook)s.")
        if expires:
            outlook = gettext("it can start once %(conditions)s, unless it expires at %(time)s")
        else:
            outlook = gettext("it can start once %(conditions)s")
        values["conditions"] = _listed(cause.condition for cause in found)
        values["outlook"] = outlook % values
    values["reasons"] = _listed(cause.reason for cause in found)
    steps = dict.fromkeys(cause.step for cause in found if cause.step)
    return Explanation(text % values, tuple(steps))


def _listed(clauses: Iterable[str]) -> str:
    *others, last = list(dict.fromkeys(clauses)) or [""]
    if not others:
        return last
    first = pgettext("between clauses", ", ").join(others)
    return gettext("%(first)s, and %(last)s") % {"first": first, "last": last}
