"""The dead letters' list: live from Redis, or else as they were last recorded."""

from dataclasses import replace
from functools import partial

from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern

from ...core.job import Failure, State, StoredJob
from .. import known_jobs, paging, stores
from ..base import Context, PageAdmin
from ..summaries import Viewer
from .actions import DeadLetterAction
from .filter import DeadLetterFilter

_CATEGORIES_IN_VIEW = 5
_MAX_CATEGORIES = 100


class DeadLetterAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        urls = [self.route("", self.list_view, "changelist")]
        for verb in ("replay", "discard"):
            view = partial(self.action_view, verb=verb)
            for pattern in (f"{verb}/", f"<queue>/{verb}/"):
                urls.append(self.route(pattern, view, verb, needs=verb))
        return urls

    def list_view(self, request: HttpRequest) -> HttpResponse:
        viewer = Viewer(request, self.admin_site)
        return self.render(request, "dead_letters.html", _listing(request, viewer))

    def action_view(self, request: HttpRequest, verb: str, queue: str = "") -> HttpResponse:
        return DeadLetterAction(self, request, verb, queue).respond()


def _listing(request: HttpRequest, viewer: Viewer) -> Context:
    chosen = DeadLetterFilter.read(request.GET, viewer)
    after = paging.from_text(request.GET.get("after", ""))
    queues = [chosen.queue] if chosen.queue else viewer.redis.known_queues
    from_redis = partial(_from_redis, chosen, after)
    from_database = partial(_from_database, chosen, queues, after)
    return known_jobs.list_context(viewer, queues, from_redis, from_database) | {"filter": chosen}


def _from_database(chosen: DeadLetterFilter, queues: list[str], after: paging.Cursors) -> Context:
    def matches(job: StoredJob) -> bool:
        failure = Failure.from_outcome(job.outcome)
        category = f"{job.task} {failure.type if failure else ''}"
        return chosen.category in ("", category) and chosen.search.matches(job)

    viewer = chosen.viewer
    page = known_jobs.from_records(viewer, queues, State.DEAD, after, matches)
    return {
        "counts": [(name, None) for name in sorted({*viewer.redis.known_queues, *queues})],
        "total": None,
        "jobs": known_jobs.summaries(viewer, page.found),
        "page": page,
        "is_first_page": not after,
    }


def _from_redis(chosen: DeadLetterFilter, after: paging.Cursors) -> Context:
    viewer = chosen.viewer
    queues = viewer.queues_and(chosen.queue or chosen.search.queue)
    counts = {name: stores.store(name).stats().dead for name in queues}
    page = chosen.page(after)
    if after and not (page.found or page.next or chosen.search):
        # The rest have been replayed or discarded, so go back to the first page.
        after, page = {}, chosen.page({})

    sizes = chosen.categories()
    categories = [
        (replace(chosen, category=name), size) for name, size in sizes.most_common(_MAX_CATEGORIES)
    ]
    in_queues = sum(counts[name] for name in chosen.queues)
    count = sizes[chosen.category] if chosen.category else in_queues
    return {
        "counts": list(counts.items()),
        "total": sum(counts.values()),
        "count": None if chosen.search else count,
        "categories": categories[:_CATEGORIES_IN_VIEW],
        "more_categories": categories[_CATEGORIES_IN_VIEW:],
        "jobs": [viewer.summary(job, died) for job, died in page.found],
        "page": page,
        "is_first_page": not after,
    }
