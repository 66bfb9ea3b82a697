"""One request to replay or discard dead letters: the question first, and then the deed."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from operator import attrgetter

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.http import urlencode
from django.utils.translation import gettext

from ..core import ids
from ..core.job import StoredJob
from ..core.text import counted
from ..engine import dead_letters
from ..models import DeadLetterList
from . import logbook, paging, selection, sources
from .base import Context, PageAdmin, reporting_trouble
from .summaries import Viewer
from .tally import BulkResult

# A request that works through very many has to end before the web server gives up on it.
_SECONDS_FOR_ALL = 15
_SAMPLES = 10
_DONE = {"replay": "Replayed", "discard": "Discarded"}


class Action:
    def __init__(self, page: PageAdmin, request: HttpRequest, verb: str, queue: str) -> None:
        self._page = page
        self._request = request
        self._verb = verb
        self._viewer = Viewer(request, page.admin_site)
        self._filter = selection.Filter.read(request.POST, self._viewer, queue)
        self._tally = BulkResult(logbook.user_name(request))
        self._act: Callable[[Sequence[StoredJob]], Sequence[StoredJob]] = getattr(self._tally, verb)

    def respond(self) -> HttpResponse:
        question = None
        with reporting_trouble(self._request):
            if "died_by" in self._request.POST:
                question = self._act_on_all()
            elif "all" in self._request.POST:
                question = self._ask_about_all()
            else:
                question = self._see_to_ticked()
        # What was done before an error is reported with it.
        for level, text in self._tally.messages():
            messages.add_message(self._request, level, text)
        if question is None:
            return HttpResponseRedirect(self._origin())
        context = {"action": self._verb, "filter": self._filter, "origin": self._origin()}
        title = gettext("Go on?") if question.get("rest") else gettext("Are you sure?")
        return self._page.render(self._request, "confirm.html", context | question, title)

    def _see_to_ticked(self) -> Context | None:
        fields = self._request.POST
        chosen = selection.ticked(fields, self._filter.queue)
        if not chosen:
            messages.warning(
                self._request, gettext("Nothing was selected, so nothing has changed.")
            )
            return None
        jobs = [
            job._replace(version=chosen[job.id])
            for queue, tokens in ids.by_queue(chosen).items()
            for job in _still_dead(queue, tokens)
        ]
        if jobs and "confirmed" not in fields and (self._verb == "discard" or "ask" in fields):
            return {"count": len(jobs), "jobs": list(map(self._viewer.summary, jobs))}
        self._tally.gone += len(chosen) - len(jobs)
        words = f"{_DONE[self._verb]}."
        for batch in _batches(iter(jobs)):
            with logbook.noting_doubt(partial(logbook.note_jobs, self._request, batch), words):
                changed = self._act(batch)
            logbook.note_jobs(self._request, changed, words)
        return None

    def _ask_about_all(self) -> Context | None:
        # Jobs that die from now on are not what the user agrees to. Nor are those that die again
        # between the two clicks of a double click.
        died_by = sources.now()
        count, may_be_more = self._filter.count(died_by)
        if not count and not may_be_more:
            messages.warning(self._request, gettext("None of those dead letters is left."))
            return None
        samples = self._filter.page({}).found[:_SAMPLES]
        return {
            "died_by": str(died_by),
            "count": count,
            "may_be_more": may_be_more,
            "jobs": [self._viewer.summary(job) for job, _ in samples],
        }

    def _act_on_all(self) -> Context | None:
        if not re.fullmatch("[0-9]{1,15}", died_by := self._request.POST["died_by"]):
            raise BadRequest("The form names no time.")
        cursors = dict(paging.from_text(self._request.POST.get("rest", "")))
        deadline, is_cut_short, met, changed = time.monotonic() + _SECONDS_FOR_ALL, False, 0, 0

        def jobs() -> Iterator[StoredJob]:
            nonlocal is_cut_short
            for number, entry in enumerate(self._filter.until(int(died_by), dict(cursors))):
                if number >= paging.SIZE and time.monotonic() > deadline:
                    is_cut_short = True
                    return
                cursors[entry.source] = entry.cursor
                if entry.job:
                    yield entry.job

        note = partial(logbook.note, self._request, DeadLetterList, self._filter.name)
        try:
            for batch in _batches(jobs()):
                with logbook.noting_doubt(note, self._words_for(len(batch))):
                    met, changed = met + len(batch), changed + len(self._act(batch))
        finally:
            if changed:
                note(self._words_for(changed))
        if is_cut_short:
            return {"died_by": died_by, "rest": paging.to_text(cursors)}
        if not met:
            messages.warning(self._request, gettext("None of those dead letters is left."))
        return None

    def _words_for(self, count: int) -> str:
        return f"{_DONE[self._verb]} {counted(count, 'dead letter')}."

    def _origin(self) -> str:
        if ids.split(job_id := self._request.POST.get("from_job", "")):
            return self._page.job_url(job_id)
        listing = f"{self._page.url('deadletterlist_changelist')}?{urlencode(self._filter.fields)}"
        return self._page.way_back(self._request, listing.removesuffix("?"))


def _still_dead(queue: str, tokens: Sequence[str]) -> Iterator[StoredJob]:
    return filter(None, (dead_letters.find(queue, token) for token in tokens))


def _batches(jobs: Iterator[StoredJob]) -> Iterator[list[StoredJob]]:
    for _, of_one_queue in groupby(jobs, attrgetter("queue")):
        yield from dead_letters.batches(of_one_queue)
