"""Jobs as the templates get them, without anything that the user may not see."""

from dataclasses import dataclass, replace
from functools import cached_property

from django.contrib.admin import AdminSite
from django.contrib.admin.utils import quote
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html
from django.utils.http import urlencode

from ..broker import Worker, WorkerRegistry, get_server, monotonic, worker_name
from ..core import fields
from ..core.job import ENDED_STATES, MALFORMED, Failure, Progress, State, StoredJob
from ..core.journal import NEVER
from ..core.redaction.job_text import Display
from ..engine import overview
from ..engine.run_history import is_started_run
from . import outages, stores
from .access import Access
from .advice import Remedy, advise
from .objects import ObjectLink, RelatedObjects

_PREVIEW = 160
_UNSTARTED = (State.PENDING, State.SCHEDULED, State.WAITING, State.READY)


@dataclass(frozen=True, slots=True)
class JobSummary:
    """One row of a job table. `time` is the timestamp, in milliseconds, that the table sorts by."""

    id: str
    queue: str
    task: str
    key: str
    about: ObjectLink | None
    state: str
    version: int
    attempts: int
    time: int | None  # None for a run that waits with no deadline
    worker: str  # HTML
    arguments: str
    error: Failure | None
    progress: Progress | None
    is_ahead: bool
    is_run: bool
    is_being_cancelled: bool
    can_reschedule: bool
    can_cancel: bool
    can_interrupt: bool  # after a cancel that did not
    can_send: bool
    can_replay: bool
    can_discard: bool
    # For a job that Redis did not confirm: "record", "lost" (also from its record) or "outbox".
    source: str = ""
    change: str = ""  # for such a job, the verb of a command for it that is in the outbox

    @property
    def choice(self) -> str:
        """The form value for this version of the job, so a resubmit spares a later failure."""
        return f"{self.id}:{self.version}"


class Viewer:
    """One request's view of the jobs, limited by the user's permissions."""

    def __init__(self, request: HttpRequest, site: AdminSite) -> None:
        self.may = Access.of(request)
        self.records = stores.RecordReader()
        self.outbox = stores.RecordReader()  # it may be in another database than the records
        self.schedules = stores.ScheduleReader()
        self.redis = outages.RedisReader(self.records)
        self.objects = RelatedObjects(request, site)
        self.request = request
        self._site = site
        self._workers: dict[str, list[Worker]] = {}  # by queue

    @cached_property
    def queues(self) -> list[str]:
        return overview.queue_names(stores.fail_fast())

    def queues_and(self, asked: str) -> list[str]:
        return sorted({*self.queues, *filter(None, [asked])})

    def notices(self) -> dict[str, object]:
        """The context of parts/outage.html: what this request's reads have found to be wrong."""
        losses, error = self.redis.losses, self.redis.error
        found = {
            "outage": error and outages.outage_notice(error, self.may),
            "loss": losses and outages.loss_notice(losses, self.may),
            "no_records": self.records.error,
            "no_outbox": self.outbox.error,
            "database_advice": outages.database_advice(self.may),
        }
        return {name: value for name, value in found.items() if value}

    def summary(
        self, job: StoredJob, time: int | None = None, *, is_live: bool = True
    ) -> JobSummary:
        """Summarizes a job. One that is known only from its record (not live) gets no actions."""
        may, display = self.may, Display(job.task, job.payload)
        failure = Failure.from_outcome(job.outcome)
        error = self.failure(failure and replace(failure, traceback=""), display)
        progress = job.progress
        if progress:
            progress = replace(progress, note=display.text(progress.note) if may.payload else "")
        is_dead = is_live and job.state is State.DEAD
        is_unstarted = is_live and job.state in _UNSTARTED
        is_unfinished = is_live and job.state not in ENDED_STATES
        is_run, time = job.has(fields.WORKFLOW), job.due if time is None else time
        return JobSummary(
            id=job.id,
            queue=job.queue,
            task=job.task,
            key=job.key or "",
            about=self.objects.link(job.about) if job.about else None,
            state=job.state.value,
            version=job.version,
            attempts=job.attempts,
            time=None if time == NEVER else time,
            worker=self.worker(job.queue, job.owner),
            arguments=shorten(display.arguments()) if may.payload else "",
            error=error and Failure(error.type, shorten(error.message)),
            progress=progress,
            is_ahead=job.state is State.SCHEDULED or (is_unstarted and _seems_ahead(job)),
            is_run=is_run,
            is_being_cancelled=job.cancel_requested and job.state not in ENDED_STATES,
            can_reschedule=may.replay and is_unstarted and not sets_own_time(job),
            can_cancel=may.discard and is_unfinished and not job.cancel_requested,
            can_interrupt=may.discard and is_live and job.cancel_requested and may_interrupt(job),
            can_send=may.send and is_unfinished and is_run and not job.is_forgotten,
            can_replay=may.replay and is_dead and job.task != MALFORMED,
            can_discard=may.discard and is_dead,
        )

    def worker(self, queue: str, owner: str) -> str:
        """The name of a process's worker, as a link to the worker's card if it still has one."""
        if not owner:
            return ""
        if queue not in self._workers:
            registry = WorkerRegistry(stores.fail_fast(), queue)
            self._workers[queue] = self.redis.read(registry.workers) or []
        name = worker_name(owner, self._workers[queue])
        if all(worker.name != name for worker in self._workers[queue]):
            return name
        url = self.url("workerlist_changelist")
        return format_html('<a href="{}#worker-{}">{}</a>', url, name, name)

    def url(self, name: str, *arguments: str) -> str:
        return page_url(self._site, name, *arguments)

    def advise(self, remedy: Remedy) -> str:
        """One sentence of HTML that tells this user to take a step, or whom to ask for it."""
        url = remedy.anchor
        if remedy.job_id:
            url = self.url("jobrecord_change", quote(remedy.job_id))
        elif remedy.page and not url:
            url = f"{self.url(f'{remedy.page}_changelist')}?{urlencode(remedy.query)}".rstrip("?")
        return advise(self.may, remedy.step, remedy.code, needs=remedy.needs, url=url)

    def failure(self, failure: Failure | None, display: Display) -> Failure | None:
        """Masks a failure. Its text may quote arguments, so seeing it requires `view_payload`."""
        if failure is None:
            return None
        return display.failure(failure) if self.may.payload else Failure(failure.type, "")


def page_url(site: AdminSite, name: str, *arguments: str) -> str:
    return reverse(f"admin:django_delayq_{name}", args=arguments, current_app=site.name)


def sets_own_time(job: StoredJob) -> bool:
    """Whether it is a run whose journal says when it goes on. One that awaits a retry is not."""
    return is_started_run(job) and job.state is not State.SCHEDULED


def may_interrupt(job: StoredJob) -> bool:
    return job.state is State.RUNNING and job.number(fields.CANCEL_REQUESTED) != fields.INTERRUPT


def _seems_ahead(job: StoredJob) -> bool:
    return job.due > get_server().clock(job.queue).not_before(monotonic()) * 1000


def shorten(text: str) -> str:
    return text if len(text) <= _PREVIEW else f"{text[: _PREVIEW - 1]}…"
