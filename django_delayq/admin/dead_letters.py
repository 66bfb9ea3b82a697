"""The dead letters' list. It reads only Redis, so it needs no audit records."""

from dataclasses import replace
from functools import partial

from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern

from . import paging, stores
from .base import Context, PageAdmin
from .dead_letter_actions import DeadLetterAction
from .dead_letter_filter import DeadLetterFilter
from .summaries import Viewer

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
        return self.render_live(request, "dead_letters.html", partial(_listing, request))

    def action_view(self, request: HttpRequest, verb: str, queue: str = "") -> HttpResponse:
        return DeadLetterAction(self, request, verb, queue).respond()


def _listing(request: HttpRequest, viewer: Viewer) -> Context:
    chosen = DeadLetterFilter.read(request.GET, viewer)
    queues = viewer.queues_and(chosen.queue or chosen.search.queue)
    counts = {name: stores.store(name).stats().dead for name in queues}
    after = paging.from_text(request.GET.get("after", ""))
    page = chosen.page(after)
    if after and not (page.found or page.next or chosen.search):
        # The rest have been replayed or discarded, so go back to the first page.
        after, page = {}, chosen.page({})

    sizes = chosen.categories()
    categories = [
        (replace(chosen, category=name), size) for name, size in sizes.most_common(_MAX_CATEGORIES)
    ]
    in_queues = sum(counts[name] for name in chosen.queues)
    return {
        "filter": chosen,
        "counts": list(counts.items()),
        "total": sum(counts.values()),
        "count": None
        if chosen.search
        else sizes[chosen.category]
        if chosen.category
        else in_queues,
        "categories": categories[:_CATEGORIES_IN_VIEW],
        "more_categories": categories[_CATEGORIES_IN_VIEW:],
        "jobs": [viewer.summary(job, died) for job, died in page.found],
        "page": page,
        "is_first_page": not after,
        "now": stores.now(),
    }
