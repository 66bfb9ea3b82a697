"""The dead letters' list and its forms. They read only Redis, so they need no audit records."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.contrib import messages
from django.contrib.admin.utils import quote
from django.core.exceptions import BadRequest, PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.http import urlencode
from django.utils.translation import gettext
from django.views.decorators.http import require_POST

from .. import dead_letters, ids, registry
from ..broker import get_store
from ..exceptions import DelayQError
from ..jobs import StoredJob
from . import cursors
from .access import Access
from .actions import Tally
from .base import PageAdmin
from .summaries import Summary

# A request that works through a whole queue has to end before the web server gives up on it.
_SECONDS_FOR_ALL = 15


class DeadLetterAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("", self.list_view, "changelist"),
            self.route("<queue>/replay/", require_POST(self.replay_view), "replay"),
            self.route("<queue>/discard/", require_POST(self.discard_view), "discard"),
        ]

    def list_view(self, request: HttpRequest) -> HttpResponse:
        try:
            context = _listing(request)
        except DelayQError as error:
            context = {"outage": str(error)}
        return self.render(request, "dead_letters.html", context)

    def replay_view(self, request: HttpRequest, queue: str) -> HttpResponse:
        if not Access.of(request).replay:
            raise PermissionDenied
        with self._reporting(request, queue) as tally:
            if "died_by" in request.POST:
                _for_all(request, queue, tally.replay)
            elif "all" in request.POST:
                return self._confirm(request, queue, "replay")
            else:
                chosen = _chosen(request, queue)
                jobs = _still_dead(queue, chosen)
                tally.gone += len(chosen) - len(jobs)
                tally.replay([job._replace(version=chosen[job.token]) for job in jobs])
        return HttpResponseRedirect(self._origin(request, queue))

    def discard_view(self, request: HttpRequest, queue: str) -> HttpResponse:
        if not Access.of(request).discard:
            raise PermissionDenied
        with self._reporting(request, queue) as tally:
            if "died_by" in request.POST:
                _for_all(request, queue, lambda jobs: tally.discard([job.token for job in jobs]))
            elif "all" in request.POST:
                return self._confirm(request, queue, "discard")
            elif chosen := _chosen(request, queue):
                if "confirmed" not in request.POST:
                    return self._confirm(request, queue, "discard", chosen)
                tally.discard(list(chosen))
        return HttpResponseRedirect(self._origin(request, queue))

    @contextmanager
    def _reporting(self, request: HttpRequest, queue: str) -> Iterator[Tally]:
        """What was done before an error is reported with it."""
        tally = Tally(_queue_name(queue))
        try:
            yield tally
        except DelayQError as error:
            text = gettext("The action was not completed. %(error)s")
            messages.error(request, text % {"error": error})
        for level, text in tally.messages():
            messages.add_message(request, level, text)

    def _confirm(
        self, request: HttpRequest, queue: str, action: str, chosen: dict[str, int] | None = None
    ) -> HttpResponse:
        context: dict[str, Any] = {
            "queue": queue,
            "action": action,
            "origin": self._origin(request, queue),
            "after": request.POST.get("after", ""),
        }
        if chosen:
            may = Access.of(request)
            context["count"] = len(chosen)
            context["choices"] = [f"{token}:{version}" for token, version in chosen.items()]
            context["letters"] = [Summary.of(job, may) for job in _still_dead(queue, chosen)]
        else:
            # Jobs that die from now on are not what the user agreed to. Nor are those that die
            # again between the two clicks of a double click.
            context["died_by"] = str(get_store(queue).now())
            context["count"] = get_store(queue).stats().dead
        return self.render(request, "confirm.html", context, gettext("Are you sure?"))

    def _origin(self, request: HttpRequest, queue: str) -> str:
        if ids.split(job_id := request.POST.get("from_job", "")):
            return self.url("jobrecord_change", quote(job_id))
        query = {"queue": queue, "after": request.POST.get("after")}
        given = {name: value for name, value in query.items() if value}
        return f"{self.url('deadletterlist_changelist')}?{urlencode(given)}"


def _listing(request: HttpRequest) -> dict[str, Any]:
    # A queue that is no longer declared can still be asked for, since its dead letters stay.
    asked = [_queue_name(request.GET["queue"])] if "queue" in request.GET else []
    names = sorted({*registry.queue_names(), *asked})
    counts = {name: get_store(name).stats().dead for name in names}
    queue = (asked or [name for name in names if counts[name]] or names)[0]

    after = request.GET.get("after", "")
    pages = get_store(queue).dead_pages(cursors.from_text(after))
    page = next(pages, None)
    if page is None and after:
        after, pages = "", get_store(queue).dead_pages()
        page = next(pages, None)
    may = Access.of(request)
    return {
        "queue": queue,
        "counts": list(counts.items()),
        "count": counts[queue],
        "letters": [Summary.of(job, may) for job in page.jobs] if page else [],
        "after": after,
        "next": cursors.to_text(page.end) if page and next(pages, None) else "",
    }


def _queue_name(text: str) -> str:
    if not re.fullmatch(ids.QUEUE_NAME, text):
        raise Http404(gettext("There is no such queue."))
    return text


def _chosen(request: HttpRequest, queue: str) -> dict[str, int]:
    """Each chosen token, with the version that the user saw. A row's button beats the ticks."""
    chosen = {}
    for value in request.POST.getlist("only") or request.POST.getlist("selected"):
        token, _, version = value.partition(":")
        if not ids.split(ids.join(queue, token)) or not re.fullmatch("[0-9]{1,15}", version):
            raise BadRequest("The form names something that is no job.")
        chosen[token] = int(version)
    if not chosen:
        messages.warning(request, gettext("Nothing was selected, so nothing has changed."))
    return chosen


def _still_dead(queue: str, tokens: dict[str, int]) -> list[StoredJob]:
    return [job for token in tokens if (job := dead_letters.find(queue, token))]


def _for_all(request: HttpRequest, queue: str, act: Callable[[list[StoredJob]], None]) -> None:
    if not re.fullmatch("[0-9]{1,15}", died_by := request.POST["died_by"]):
        raise BadRequest("The form names no time.")
    deadline = time.monotonic() + _SECONDS_FOR_ALL
    number = 0
    for number, page in enumerate(get_store(queue).dead_pages(died_by=int(died_by)), 1):
        if number > 1 and time.monotonic() > deadline:
            text = gettext(
                "There were too many for one request. Do it again for the rest, "
                "or use “manage.py delayq”."
            )
            messages.warning(request, text)
            return
        act(page.jobs)
    if not number:
        messages.warning(request, gettext("None of those dead letters is left."))
