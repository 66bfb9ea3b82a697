"""The unfinished jobs by state: live from Redis, or else as the database knows them."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from django.http import Http404, HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext

from ...broker import Listing, Target, merged
from ...core import ids, registry
from ...core.job import State, StoredJob
from ...core.options.validators import key_text
from ...engine import lookup
from ...exceptions import InvalidOption
from .. import known_jobs, paging, stores
from ..advice import advise
from ..base import Context, PageAdmin
from ..search import Search
from ..summaries import Viewer
from . import job_actions, send_message

_IN_REDIS = (State.SCHEDULED, State.WAITING, State.READY, State.RUNNING)
# Only its body says on which tab a job in the outbox belongs, so a tab reads past fewer of them.
_MAX_DECODED = 100


class JobAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        urls = [self.route("", self.list_view, "changelist")]
        for action in job_actions.ALL:
            view = partial(job_actions.respond, self, action)
            urls.append(self.route(f"<job_id>/{action.verb}/", view, action.verb, action.needs))
        send = partial(send_message.respond, page=self)
        return [*urls, self.route("<job_id>/send/", send, "send", "send")]

    def list_view(self, request: HttpRequest) -> HttpResponse:
        job_list = _JobList.read(request, Viewer(request, self.admin_site))
        return self.render(request, "jobs.html", job_list.context())


@dataclass(frozen=True, slots=True)
class _JobList:
    """The tab, queue, search and page that a request asks for."""

    viewer: Viewer
    state: State
    queue: str
    search: Search
    after: paging.Cursors
    exact: str  # the text to try as an id or a key first

    @classmethod
    def read(cls, request: HttpRequest, viewer: Viewer) -> "_JobList":
        fields = request.GET
        state, queue = fields.get("state") or State.SCHEDULED, fields.get("queue", "")
        if state not in (*_IN_REDIS, State.PENDING):
            raise Http404(gettext("Jobs in that state are not listed here."))
        search = Search(fields.get("q", ""), viewer)
        return cls(
            viewer,
            State(state),
            queue and stores.queue_name(queue),
            search,
            paging.from_text(fields.get("after", "")),
            "" if "all" in fields or state == State.PENDING else search.text,
        )

    def context(self) -> Context:
        viewer = self.viewer
        queues = [self.queue] if self.queue else viewer.redis.known_queues
        listed = known_jobs.list_context(
            viewer, queues, partial(self._from_redis, queues), partial(self._from_database, queues)
        )
        step = gettext("start a worker, or read the log of one that is running")
        return listed | {
            "state": self.state.value,
            "queue": self.queue,
            "q": self.search.text,
            "is_first_page": not self.after,
            "pending_advice": advise(viewer.may, step, "manage.py runqueue"),
            "controls": viewer.may.change and not viewer.redis.error,
        }

    def _from_redis(self, known_queues: list[str]) -> Context:
        viewer, state, search = self.viewer, self.state, self.search
        queues = [self.queue] if self.queue else viewer.queues
        depths = [stores.store(name).stats() for name in queues]
        counts = {str(each): sum(getattr(stats, each) for stats in depths) for each in _IN_REDIS}
        if exact := list(_named_by(self.exact, queues)):
            page = paging.Page([(job, job.due) for job in exact])
        elif state is State.PENDING:
            page = self._pending(known_queues)
        else:
            wanted = search.needles(), search.objects
            listings = (Listing(stores.fail_fast(), name, self.after, *wanted) for name in queues)
            entries = merged(listing.in_state(state) for listing in listings)
            page = paging.take(entries, self.after, search.matches)
        return {
            "queues": viewer.queues_and(self.queue),
            "counts": list(counts.items()),
            "count": None if search else counts.get(state),
            "is_exact": bool(exact),
            "jobs": [viewer.summary(job) for job, _ in page.found],
            "page": page,
            # An emptied Redis shows no sign of the jobs that had no record yet.
            **({} if page.found else self._outbox_section(known_queues, sent_too=False)),
        }

    def _from_database(self, queues: list[str]) -> Context:
        viewer = self.viewer
        exact = known_jobs.named_by(viewer, queues, self.exact)
        if exact.found:
            page = exact
        elif self.state is State.PENDING:
            page = self._pending(queues)
        else:
            matches = self.search.matches
            page = known_jobs.from_records(viewer, queues, self.state, self.after, matches)
        return {
            "queues": sorted({*viewer.redis.known_queues, *queues}),
            "counts": [(str(each), None) for each in _IN_REDIS],
            "is_exact": bool(exact.found),
            "jobs": known_jobs.summaries(viewer, page.found),
            "page": page,
            **self._outbox_section(queues, sent_too=True),
        }

    def _pending(self, queues: list[str]) -> paging.Page:
        limit = None if self.search else known_jobs.MAX_SKIPPED
        return known_jobs.from_outbox(
            self.viewer, queues, self.search.matches, self.after, max_skipped=limit
        )

    def _outbox_section(self, queues: list[str], *, sent_too: bool) -> Context:
        """The latest jobs in the outbox that will have this tab's state, or match the search."""
        # No job goes from the outbox straight to running.
        is_running_tab = self.state is State.RUNNING and not self.search
        if self.after or self.state is State.PENDING or is_running_tab:
            return {}
        now, has_seen_jobs = time.time() * 1000, False

        def belongs(job: StoredJob) -> bool:
            nonlocal has_seen_jobs
            has_seen_jobs = True
            return self.search.matches(job) if self.search else _next_state(job, now) is self.state

        page = known_jobs.from_outbox(
            self.viewer, queues, belongs, {}, sent_too=sent_too, max_skipped=_MAX_DECODED
        )
        return {
            "in_outbox": known_jobs.summaries(self.viewer, page.found),
            # A busy outbox is always long, with rows that were sent and only await their records.
            "outbox_has_more": bool(page.next) and (has_seen_jobs or sent_too),
        }


def _next_state(job: StoredJob, now: float) -> State:
    """The state that Redis would give a job from the outbox."""
    if job.prerequisites:
        return State.WAITING
    return State.SCHEDULED if job.due > now else State.READY


def _named_by(text: str, queues: list[str]) -> Iterator[StoredJob]:
    """Looks up the jobs with this id or key, in any state. A scan could take seconds."""
    if parts := ids.split(text):
        yield from filter(None, [stores.store(parts[0]).lookup(Target(parts[1]))])
        return
    try:
        key = key_text(text)
    except InvalidOption:
        return
    for declaration in registry.declarations():
        if (job := lookup.key_holder(declaration.options, key)) and job.queue in queues:
            yield job
