"""The jobs that the database knows, from the records and the outbox, marked with their source."""

from collections.abc import Callable, Iterable, Sequence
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


def is_preferred(viewer: Viewer, queues: Iterable[str], source: str) -> bool:
    """Whether to list from the database, since Redis lacks jobs and the user did not ask for it."""
    return viewer.redis.has_lost(queues) and source != "redis" and registry.keeps_records()


def from_records(
    viewer: Viewer, queues: Sequence[str], state: State, after: Cursors, matches: Matcher
) -> Page:
    def read() -> Page:
        entries = merged(records.in_state(queue, state, after) for queue in queues)
        return paging.take(entries, after, matches)

    return (viewer.records.read(read) if registry.keeps_records() else None) or Page([])


def named_by(viewer: Viewer, queues: Sequence[str], text: str) -> Page:
    """The recorded jobs with exactly this id or key, in any state but a finished one."""
    read = partial(records.named_by, text, queues, paging.SIZE)
    found = viewer.records.read(read) if text and registry.keeps_records() else None
    return Page([(job, job.due) for job in found or ()])


def from_outbox(
    viewer: Viewer,
    queues: Sequence[str],
    matches: Matcher,
    *,
    after: Cursors | None = None,
    about: str = "",
    sent_too: bool = False,
    max_skipped: int | None,
) -> Page:
    """The jobs in the outbox. Without Redis, those that were sent cannot be told from the rest."""

    def read(runner: ScriptRunner | None) -> Page:
        def take() -> Page:
            entries = outbox.jobs(queues, after or {}, runner, about=about, sent_too=sent_too)
            return paging.take(entries, after or {}, matches, max_skipped)

        return viewer.outbox.read(take) or Page([])

    if get_config().eager:
        return Page([])
    return viewer.redis.read(lambda: read(stores.fail_fast())) or read(None)


def summaries(viewer: Viewer, found: Sequence[tuple[StoredJob, int]]) -> list[JobSummary]:
    """Summarizes jobs from the database. Those that Redis can speak for get their state from it."""
    unfinished = [job for job, _ in found if job.state not in FINISHED_STATES]
    current = viewer.redis.read(partial(_current, viewer, unfinished)) or {}
    # Redis took such a job from the outbox and has no trace of it: it ended, or was a duplicate.
    gone = {job.id for job in unfinished if job.state is State.PENDING and job.version}
    rest = [(job, time) for job, time in found if job.id not in current and job.id not in gone]
    shown = {summary.id: summary for summary in unconfirmed(viewer, rest)}
    for job, time in found:
        if now := current.get(job.id):
            live = now._replace(
                extras=job.extras | now.extras, outcome=job.outcome, payload=job.payload
            )
            shown[job.id] = viewer.summary(live, None if time == job.due else time)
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


def limits() -> Context:
    """The template context that says which jobs the records leave out."""
    levels = registry.audit_levels()
    if not registry.keeps_records():
        return {"unrecorded": gettext("Recording is off, so only Redis knows of most jobs.")}
    if levels != {"all"}:
        return {"unrecorded": gettext("Not every job is recorded, so only Redis knows of some.")}
    return {}


def _current(viewer: Viewer, jobs: Sequence[StoredJob]) -> dict[str, StoredJob]:
    """The jobs as Redis has them, including those whose end is still on its way to the records."""
    found: dict[str, StoredJob] = {}
    for queue, tokens in ids.by_queue(job.id for job in jobs).items():
        found |= {job.id: job for job in stores.inspection(queue).summaries(tokens)}
        rest = [token for token in tokens if ids.join(queue, token) not in found]
        if rest and (latest := viewer.records.read(partial(reader.find_jobs, queue, rest))):
            found |= {job.id: job for job in latest.jobs.values() if job.state in FINISHED_STATES}
    return found
