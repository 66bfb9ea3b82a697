"""The jobs that the database knows, from the records and the outbox, marked with their source.

A store that cannot be read gives no jobs here. Its reader keeps the error, and the page shows that.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from django.utils.translation import gettext

from ..broker import ScriptRunner, merged
from ..core import ids, registry
from ..core.conf import get_config
from ..core.job import FINISHED_STATES, State, StoredJob
from ..db.audit import listing as records
from ..db.audit import reader
from ..db.outbox import listing as outbox
from . import paging, stores
from .base import Context
from .paging import Cursors, Page
from .summaries import JobSummary, Viewer

Matcher = Callable[[StoredJob], bool]

# How many unwanted rows or jobs of the outbox a page reads past.
MAX_SKIPPED = 1000


def list_context(
    viewer: Viewer,
    queues: Sequence[str],
    from_redis: Callable[[], Context],
    from_database: Callable[[], Context],
) -> Context:
    """A list's context: from Redis, or from the database if Redis is down or has lost jobs."""
    source = viewer.request.GET.get("source", "")
    prefers_database = viewer.redis.has_lost(queues) and registry.keeps_records()
    listed = viewer.redis.read(from_redis) if source == "redis" or not prefers_database else None
    if listed is None:
        listed = from_database() | {"from_database": True} | unrecorded_notice()
    return listed | {"source": source, "now": viewer.redis.read(stores.now)} | viewer.notices()


def unrecorded_notice() -> Context:
    """The template context that says which jobs the records leave out."""
    if not registry.keeps_records():
        return {"unrecorded": gettext("Recording is off, so only Redis knows of most jobs.")}
    if registry.audit_levels() != {"all"}:
        return {"unrecorded": gettext("Not every job is recorded, so only Redis knows of some.")}
    return {}


def from_records(
    viewer: Viewer, queues: Sequence[str], state: State, after: Cursors, matches: Matcher
) -> Page:
    """The jobs that were last recorded in a state."""

    def take() -> Page:
        entries = merged(records.in_state(queue, state, after) for queue in queues)
        return paging.take(entries, after, matches)

    page = viewer.records.read(take) if registry.keeps_records() else None
    return page or Page([])


def named_by(viewer: Viewer, queues: Sequence[str], text: str) -> Page:
    """The recorded jobs with exactly this id or key, in any state but a finished one."""
    read = partial(records.named_by, text, queues, paging.SIZE)
    found = viewer.records.read(read) if text and registry.keeps_records() else None
    return Page([(job, job.due) for job in found or ()])


def from_outbox(
    viewer: Viewer,
    queues: Sequence[str],
    matches: Matcher,
    after: Cursors,
    *,
    about: str = "",
    sent_too: bool = False,
    max_skipped: int | None,
) -> Page:
    """The jobs in the outbox. Without Redis, those that were sent cannot be told from the rest."""

    def take(runner: ScriptRunner | None) -> Page:
        entries = outbox.jobs(queues, after, runner, about=about, sent_too=sent_too)
        return paging.take(entries, after, matches, max_skipped)

    if get_config().eager:
        return Page([])
    page = viewer.redis.read(lambda: viewer.outbox.read(partial(take, stores.fail_fast())))
    if viewer.redis.error:
        page = viewer.outbox.read(partial(take, None))
    return page or Page([])


def is_outdated(viewer: Viewer, live: StoredJob, recorded_version: int) -> bool:
    """Whether Redis has gone back to an earlier state of the job than its record has."""
    return live.version < recorded_version and viewer.redis.has_lost([live.queue])


def summaries(viewer: Viewer, found: Sequence[tuple[StoredJob, int]]) -> list[JobSummary]:
    """Summarizes jobs from the database, with their state from Redis where it has one."""
    unfinished = [job for job, _ in found if job.state not in FINISHED_STATES]
    in_redis = viewer.redis.read(partial(_in_redis, viewer, unfinished)) or {}
    shown, rest = {}, []
    for job, time in found:
        if (live := in_redis.get(job.id)) and not is_outdated(viewer, live, job.version):
            extras = job.extras | live.extras
            live = live._replace(extras=extras, outcome=job.outcome, payload=job.payload)
            shown[job.id] = viewer.summary(live, None if time == job.due else time)
        # A job that was sent and has left no trace in Redis has ended, or was a duplicate.
        elif not outbox.was_sent(job):
            rest.append((job, time))
    shown |= {summary.id: summary for summary in unconfirmed(viewer, rest)}
    return [shown[job.id] for job, _ in found if job.id in shown]


def unconfirmed(viewer: Viewer, found: Sequence[tuple[StoredJob, int]]) -> list[JobSummary]:
    """Summarizes jobs that were not found in Redis, with their source and any waiting change."""
    unfinished = [job for job, _ in found if job.state not in FINISHED_STATES]
    changes = viewer.outbox.read(partial(outbox.last_changes, unfinished)) or {}
    shown = []
    for job, time in found:
        source = _source(viewer, job)
        summary = viewer.summary(job, time, is_live=not source)
        shown.append(replace(summary, source=source, change=changes.get(job.id, "")))
    return shown


def _source(viewer: Viewer, job: StoredJob) -> str:
    if job.state in FINISHED_STATES:
        return ""
    if job.state is State.PENDING:
        return "outbox" if viewer.redis.error else ""
    return "lost" if viewer.redis.has_lost([job.queue]) else "record"


def _in_redis(viewer: Viewer, jobs: Sequence[StoredJob]) -> dict[str, StoredJob]:
    """The jobs as Redis has them, including those whose end is not in the records yet."""
    found: dict[str, StoredJob] = {}
    for queue, tokens in ids.by_queue(job.id for job in jobs).items():
        found |= {job.id: job for job in stores.inspection(queue).summaries(tokens)}
        rest = [token for token in tokens if ids.join(queue, token) not in found]
        if rest and (latest := viewer.records.read(partial(reader.find_jobs, queue, rest))):
            found |= {job.id: job for job in latest.jobs.values() if job.state in FINISHED_STATES}
    return found
