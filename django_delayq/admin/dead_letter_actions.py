"""Handles a request to replay or discard dead letters: asks for confirmation, then acts."""

import re
import time
from collections.abc import Iterator, Sequence
from functools import partial

from django.contrib import messages
from django.contrib.messages import ERROR, SUCCESS, WARNING
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.http import urlencode
from django.utils.translation import gettext, ngettext

from ..core import ids
from ..core.job import Outcome, StoredJob
from ..core.text import counted
from ..engine import dead_letters
from ..engine.dead_letters import BulkAction
from ..engine.replay_checks import ReplayRefusal
from ..models import DeadLetterList
from . import change_log, paging, stores
from .base import Context, PageAdmin, report_errors
from .dead_letter_filter import DeadLetterFilter, selected_versions
from .summaries import Viewer

# Stop a large bulk action before the web server times out. The user can then continue it.
_SECONDS_FOR_ALL = 15
_SAMPLES = 10
_NAMED_REFUSALS = 3
_DONE = {"replay": "Replayed", "discard": "Discarded"}


class DeadLetterAction:
    def __init__(self, page: PageAdmin, request: HttpRequest, verb: str, queue: str) -> None:
        self._page = page
        self._request = request
        self._verb = verb
        self._viewer = Viewer(request, page.admin_site)
        self._filter = DeadLetterFilter.read(request.POST, self._viewer, queue)
        self._bulk = BulkAction(change_log.user_name(request), on_refused=self._keep_refused)
        self._first_refused: list[StoredJob] = []

    def respond(self) -> HttpResponse:
        question = None
        with report_errors(self._request):
            if "died_by" in self._request.POST:
                question = self._act_on_all()
            elif "all" in self._request.POST:
                question = self._ask_about_all()
            else:
                question = self._act_on_selected()
        # Report what was done even if an error cut the action short.
        for level, text in self._messages():
            messages.add_message(self._request, level, text)
        if question is None:
            return HttpResponseRedirect(self._origin())
        context = {"action": self._verb, "filter": self._filter, "origin": self._origin()}
        title = gettext("Go on?") if question.get("rest") else gettext("Are you sure?")
        return self._page.render(self._request, "confirm.html", context | question, title)

    def _act_on_selected(self) -> Context | None:
        form = self._request.POST
        chosen = selected_versions(form, self._filter.queue)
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
        if jobs and "confirmed" not in form and (self._verb == "discard" or "ask" in form):
            return {"count": len(jobs), "jobs": list(map(self._viewer.summary, jobs))}
        self._bulk.outcomes[Outcome.NOT_FOUND] += len(chosen) - len(jobs)
        message = f"{_DONE[self._verb]}."
        for batch in dead_letters.batches(jobs):
            with change_log.log_if_unanswered(
                partial(change_log.log_jobs, self._request, batch), message
            ):
                changed = self._act(batch)
            change_log.log_jobs(self._request, changed, message)
        return None

    def _ask_about_all(self) -> Context | None:
        # The user confirms only jobs that have died by now. This also spares a job that dies
        # again between the two clicks of a double click.
        died_by = stores.now()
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
        deadline, is_cut_short, found = time.monotonic() + _SECONDS_FOR_ALL, False, 0

        def jobs() -> Iterator[StoredJob]:
            nonlocal is_cut_short
            for number, entry in enumerate(self._filter.until(int(died_by), dict(cursors))):
                if number >= paging.SIZE and time.monotonic() > deadline:
                    is_cut_short = True
                    return
                cursors[entry.source] = entry.cursor
                if entry.job:
                    yield entry.job

        log = partial(change_log.log_object, self._request, DeadLetterList, self._filter.name)
        try:
            for batch in dead_letters.batches(jobs()):
                with change_log.log_if_unanswered(log, self._log_message(len(batch))):
                    found += len(batch)
                    self._act(batch)
        finally:
            if self._bulk.changed:
                log(self._log_message(self._bulk.changed))
        if is_cut_short:
            return {"died_by": died_by, "rest": paging.to_text(cursors)}
        if not found:
            messages.warning(self._request, gettext("None of those dead letters is left."))
        return None

    def _act(self, jobs: Sequence[StoredJob]) -> list[StoredJob]:
        """Replays or discards a batch, and returns the jobs that changed."""
        if self._verb == "discard":
            return self._bulk.discard(jobs, same_version=True)
        return self._bulk.replay(jobs)

    def _keep_refused(self, job: StoredJob, refusal: ReplayRefusal) -> None:
        if refusal is ReplayRefusal.KEY_TAKEN and len(self._first_refused) < _NAMED_REFUSALS:
            self._first_refused.append(job)

    def _messages(self) -> Iterator[tuple[int, str]]:
        outcomes = self._bulk.outcomes
        if (count := self._bulk.changed) and self._verb == "replay":
            text = ngettext("Replayed %(n)d dead letter.", "Replayed %(n)d dead letters.", count)
            yield SUCCESS, text % {"n": count}
        elif count:
            text = ngettext("Discarded %(n)d dead letter.", "Discarded %(n)d dead letters.", count)
            yield SUCCESS, text % {"n": count}
        if count := outcomes[Outcome.NOT_FOUND]:
            text = ngettext(
                "%(n)d job had already been replayed or discarded.",
                "%(n)d jobs had already been replayed or discarded.",
                count,
            )
            yield WARNING, text % {"n": count}
        if count := outcomes[ReplayRefusal.MALFORMED]:
            text = ngettext(
                "%(n)d entry is malformed and cannot be replayed. Discard it.",
                "%(n)d entries are malformed and cannot be replayed. Discard them.",
                count,
            )
            yield WARNING, text % {"n": count}
        if count := outcomes[ReplayRefusal.EXPIRED]:
            text = ngettext(
                "%(n)d job was not replayed, because its expiry time has passed. Discard it.",
                "%(n)d jobs were not replayed, because their expiry time has passed. Discard them.",
                count,
            )
            yield WARNING, text % {"n": count}
        for job in self._first_refused:
            text = gettext(
                "Job %(id)s was not replayed, because another job of %(task)s now has its key "
                "“%(key)s”. Cancel that job, or discard this one."
            )
            yield ERROR, text % {"id": job.id, "task": job.task, "key": job.key}
        if count := outcomes[ReplayRefusal.KEY_TAKEN] - len(self._first_refused):
            text = ngettext(
                "%(n)d more job was not replayed, because its key is taken.",
                "%(n)d more jobs were not replayed, because their keys are taken.",
                count,
            )
            yield ERROR, text % {"n": count}

    def _log_message(self, count: int) -> str:
        return f"{_DONE[self._verb]} {counted(count, 'dead letter')}."

    def _origin(self) -> str:
        if ids.split(job_id := self._request.POST.get("from_job", "")):
            return self._page.job_url(job_id)
        listing = f"{self._page.url('deadletterlist_changelist')}?{urlencode(self._filter.fields)}"
        return self._page.return_url(self._request, listing.removesuffix("?"))


def _still_dead(queue: str, tokens: Sequence[str]) -> Iterator[StoredJob]:
    return filter(None, (dead_letters.find(queue, token) for token in tokens))
