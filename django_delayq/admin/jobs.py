"""The unfinished jobs by state, live from Redis."""

from collections.abc import Iterator
from functools import partial

from django.http import Http404, HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext

from ..broker import Listing, Target, merged
from ..core import ids, registry
from ..core.job import State, StoredJob
from ..core.options.validators import key_text
from ..db.outbox import stats
from ..engine import lookup
from ..exceptions import InvalidOption
from . import job_actions, paging, stores
from .base import Context, PageAdmin
from .search import Search
from .summaries import Viewer

_IN_REDIS = (State.SCHEDULED, State.WAITING, State.READY, State.RUNNING)


class JobAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        urls = [self.route("", self.list_view, "changelist")]
        for action in job_actions.ALL:
            view = partial(job_actions.respond, self, action)
            urls.append(self.route(f"<job_id>/{action.verb}/", view, action.verb, action.needs))
        return urls

    def list_view(self, request: HttpRequest) -> HttpResponse:
        return self.render_live(request, "jobs.html", partial(_listing, request))


def _listing(request: HttpRequest, viewer: Viewer) -> Context:
    asked = request.GET.get("state") or State.SCHEDULED
    if asked not in (*_IN_REDIS, State.PENDING):
        raise Http404(gettext("Jobs in that state are not listed here."))
    state, queue = State(asked), request.GET.get("queue", "")
    queues = [stores.queue_name(queue)] if queue else viewer.queues
    depths = [stores.store(name).stats() for name in queues]
    counts = {str(each): sum(getattr(stats, each) for stats in depths) for each in _IN_REDIS}

    search = Search(request.GET.get("q", ""), viewer)
    after = paging.from_text(request.GET.get("after", ""))
    if state is State.PENDING:
        pending = viewer.records.read(lambda: list(_pending(queues)))
        jobs = list(filter(search.matches, pending or ()))
        page = paging.Page([(job, job.due) for job in jobs[: paging.SIZE]])
    elif exact := [] if "all" in request.GET else list(_named_by(search.text, queues)):
        page = paging.Page([(job, job.due) for job in exact])
    else:
        wanted = search.needles(), search.objects
        listings = (Listing(stores.fail_fast(), name, after, *wanted) for name in queues)
        entries = merged(listing.in_state(state) for listing in listings)
        page = paging.take(entries, after, search.matches)
    return {
        "state": state.value,
        "queue": queue,
        "queues": viewer.queues_and(queue),
        "counts": list(counts.items()),
        "count": None if search else counts.get(state),
        "q": search.text,
        "is_exact": state is not State.PENDING and bool(exact),
        "jobs": [viewer.summary(job) for job, _ in page.found],
        "page": page,
        "is_first_page": not after,
        "now": stores.now(),
    }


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


def _pending(queues: list[str]) -> Iterator[StoredJob]:
    for queue in queues:
        for row in stats.pending_rows(queue, paging.SIZE):
            if operation := row.operation:
                for token in operation.tokens[: paging.SIZE]:
                    yield operation.pending_job(token, row.called_micros / 1e6)
