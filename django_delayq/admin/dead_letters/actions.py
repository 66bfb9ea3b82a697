"""Replaying and discarding dead letters.

The list posts the ticks or the filter, and is redirected to the question, whose answer acts.
"""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain

from django.contrib import messages
from django.contrib.messages import ERROR, SUCCESS, WARNING
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.html import format_html
from django.utils.http import urlencode
from django.utils.translation import gettext, ngettext

from ...core import fields, ids, registry
from ...core.job import Outcome, StoredJob
from ...core.text import counted
from ...engine import dead_letters
from ...engine.dead_letters import BulkAction
from ...engine.dependencies.affected_jobs import AffectedJobs
from ...engine.replay_checks import ReplayRefusal
from ...models import DeadLetterList
from .. import change_log, obstacles, paging, questions, stores
from ..advice import advise
from ..base import PageAdmin, report_errors
from ..summaries import Viewer
from . import scope
from .filter import DeadLetterFilter, selected_versions, selection_query

# Stop a large bulk action before the web server times out. The user can then continue it.
_SECONDS_FOR_ALL = 15
_NAMED_REFUSALS = 3
_NUMBER = re.compile("[0-9]{1,15}")
_DONE = {"replay": "Replayed", "discard": "Discarded"}


class DeadLetterAction:
    def __init__(self, page: PageAdmin, request: HttpRequest, verb: str, queue: str) -> None:
        self._page = page
        self._request = request
        self._verb = verb
        self._form = request.POST if request.method == "POST" else request.GET
        self._viewer = Viewer(request, page.admin_site)
        self._filter = DeadLetterFilter.read(self._form, self._viewer, queue)
        self._bulk = BulkAction(change_log.user_name(request), on_refused=self._keep_refused)
        self._first_refused: list[StoredJob] = []
        self._obstacles: dict[str, list[str]] = {}  # by queue

    @cached_property
    def _affected(self) -> AffectedJobs:
        return questions.affected_jobs(self._viewer)

    def respond(self) -> HttpResponse:
        response = None
        with report_errors(self._request):
            self._viewer.redis.require()
            if self._request.method != "POST":
                response = self._ask()
            elif "died_by" in self._form:
                response = self._act_on_all()
            elif "all" in self._form:
                # The user confirms only jobs that have died by now. This also spares a job that
                # dies again between the two clicks of a double click.
                response = self._redirect_to_question({"died_by": stores.now()})
            else:
                response = self._act_on_selected()
        # Report what was done even if an error cut the action short.
        for level, text in self._messages():
            messages.add_message(self._request, level, text)
        return response or HttpResponseRedirect(self._origin())

    def _redirect_to_question(self, query: Mapping[str, object]) -> HttpResponse:
        origin = self._origin()
        back = {} if origin == self._list_url() else {"next": origin}
        return questions.redirect_to_question(
            self._request, {**query, **dict(self._filter.fields), **back}
        )

    def _ask(self) -> HttpResponse | None:
        rest, died_by = paging.from_text(self._form.get("rest", "")), 0
        if "died_by" in self._form:
            died_by = self._died_by()
            asked = scope.of_all(self._filter, died_by, rest)
        elif chosen := selected_versions(self._form, self._filter.queue):
            asked = scope.of_selected(chosen)
        else:
            # The login page turns a POST that it intercepts into a GET, without its fields.
            text = gettext(
                "Nothing was replayed or discarded. If you had to log in first, choose the dead "
                "letters again."
            )
            messages.warning(self._request, text)
            return None
        if not asked.shown and not asked.may_be_more:
            self._say_none_is_left()
            return None
        if questions.was_interrupted(self._request):
            return questions.ask_again(self._request)
        context = questions.form_context(self._request, self._origin()) | {
            "action": self._verb,
            "filter": self._filter,
            "died_by": str(died_by or ""),
            "rest": paging.to_text(rest) if rest else "",
            "count": asked.count,
            "may_be_more": asked.may_be_more,
            "jobs": list(map(self._viewer.summary, asked.shown)),
            "may_have_runs": any(job.has(fields.WORKFLOW) for job in asked.shown)
            or (asked.count > len(asked.shown) and bool(registry.workflows())),
        }
        if self._verb == "discard":
            affected, can_check_more = scope.affected_by_discard(
                asked, self._filter, died_by, is_thorough="thorough" in self._form
            )
            context |= questions.dependents_context(affected) | {"can_check_more": can_check_more}
        else:
            queues = self._filter.queues if asked.may_be_more else sorted(asked.queues)
            context["obstacles"] = list(obstacles.of_queues(self._viewer, queues))
            context["may_refuse"] = asked.may_refuse_replay
        title = gettext("Go on?") if rest else gettext("Are you sure?")
        return self._page.render(self._request, "confirm.html", context, title)

    def _act_on_selected(self) -> HttpResponse | None:
        chosen = selected_versions(self._form, self._filter.queue)
        if not chosen:
            messages.warning(
                self._request, gettext("Nothing was selected, so nothing has changed.")
            )
            return None
        if "confirmed" not in self._form and (self._verb == "discard" or "ask" in self._form):
            return self._redirect_to_question(selection_query(chosen))
        jobs = list(scope.still_dead(chosen))
        self._bulk.outcomes[Outcome.NOT_FOUND] += len(chosen) - len(jobs)
        message = f"{_DONE[self._verb]}."
        for batch in dead_letters.batches(jobs):
            with change_log.log_if_unanswered(
                partial(change_log.log_jobs, self._request, batch), message
            ):
                changed = self._act(batch)
            change_log.log_jobs(self._request, changed, message)
        return None

    def _act_on_all(self) -> HttpResponse | None:
        died_by, cursors = self._died_by(), dict(paging.from_text(self._form.get("rest", "")))
        if self._has_grown(died_by):
            text = gettext(
                "More dead letters match than the question counted, so it is asked again."
            )
            messages.warning(self._request, text)
            return self._redirect_to_question({"died_by": died_by})
        deadline, is_cut_short, found = time.monotonic() + _SECONDS_FOR_ALL, False, 0

        def jobs() -> Iterator[StoredJob]:
            nonlocal is_cut_short
            for number, entry in enumerate(self._filter.until(died_by, dict(cursors))):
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
            return self._redirect_to_question({"died_by": died_by, "rest": paging.to_text(cursors)})
        if not found:
            self._say_none_is_left()
        return None

    def _has_grown(self, died_by: int) -> bool:
        """Whether more match than were counted, as after a restore or the renaming of an object."""
        shown = self._form.get("count", "")
        if not _NUMBER.fullmatch(shown):
            return False
        return scope.of_all(self._filter, died_by, {}).count > int(shown)

    def _died_by(self) -> int:
        if not _NUMBER.fullmatch(text := self._form.get("died_by", "")):
            raise BadRequest("The form names no time.")
        # A time ahead would let the answer cover jobs that die after the question.
        return min(int(text), stores.now())

    def _say_none_is_left(self) -> None:
        text = gettext("None of those dead letters is left. They have been replayed or discarded.")
        messages.warning(self._request, self._unless_lost(text))

    def _unless_lost(self, text: str) -> str:
        """After a loss, a dead letter that Redis lacks may not have been replayed or discarded."""
        if not self._viewer.redis.losses:
            return text
        return gettext(
            "Redis has lost data, and the dead letters that it lacks were left alone. "
            "Try again once they are restored."
        )

    def _act(self, jobs: Sequence[StoredJob]) -> list[StoredJob]:
        """Replays or discards a batch, and returns the jobs that changed."""
        if self._verb == "discard":
            self._affected.add(job.id for job in jobs)
            return self._bulk.discard(jobs, same_version=True)
        if (queue := jobs[0].queue) not in self._obstacles:
            self._obstacles[queue] = list(obstacles.of_queues(self._viewer, [queue]))
        return self._bulk.replay(jobs)

    def _keep_refused(self, job: StoredJob, refusal: ReplayRefusal) -> None:
        if refusal is ReplayRefusal.KEY_TAKEN and len(self._first_refused) < _NAMED_REFUSALS:
            self._first_refused.append(job)

    def _messages(self) -> Iterator[tuple[int, str]]:
        outcomes = self._bulk.outcomes
        if (count := outcomes[Outcome.APPLIED]) and self._verb == "replay":
            text = ngettext("Replayed %(n)d dead letter.", "Replayed %(n)d dead letters.", count)
            yield SUCCESS, text % {"n": count}
        elif count:
            text = ngettext("Discarded %(n)d dead letter.", "Discarded %(n)d dead letters.", count)
            yield SUCCESS, text % {"n": count}
        if count := outcomes[Outcome.PENDING]:
            text = ngettext(
                "The change is saved for %(n)d dead letter, which stays until Redis takes it.",
                "The change is saved for %(n)d dead letters, which stay until Redis takes it.",
                count,
            )
            yield WARNING, text % {"n": count}
        if self._bulk.changed and self._verb == "replay":
            yield from ((WARNING, obstacle) for obstacle in chain(*self._obstacles.values()))
        elif self._bulk.changed and (dependents := questions.about_dependents(self._affected)):
            yield WARNING, dependents
        if count := outcomes[Outcome.NOT_FOUND]:
            text = ngettext(
                "%(n)d job had already been replayed or discarded.",
                "%(n)d jobs had already been replayed or discarded.",
                count,
            )
            yield WARNING, self._unless_lost(text % {"n": count})
        if count := outcomes[ReplayRefusal.MALFORMED]:
            text = ngettext(
                "%(n)d entry is malformed and cannot be replayed.",
                "%(n)d entries are malformed and cannot be replayed.",
                count,
            )
            step = ngettext("discard it", "discard them", count)
            yield WARNING, self._refusal(text % {"n": count}, step)
        if count := outcomes[ReplayRefusal.EXPIRED]:
            text = ngettext(
                "%(n)d job was not replayed, because its expiry time has passed.",
                "%(n)d jobs were not replayed, because their expiry time has passed.",
                count,
            )
            step = ngettext("discard it", "discard them", count)
            yield WARNING, self._refusal(text % {"n": count}, step)
        for job in self._first_refused:
            text = gettext(
                "Job %(id)s was not replayed, because another job of %(task)s now has its key "
                "“%(key)s”."
            ) % {"id": job.id, "task": job.task, "key": job.key}
            yield ERROR, self._refusal(text, gettext("cancel that job, or discard this one"))
        if count := outcomes[ReplayRefusal.KEY_TAKEN] - len(self._first_refused):
            text = ngettext(
                "%(n)d more job was not replayed, because its key is taken.",
                "%(n)d more jobs were not replayed, because their keys are taken.",
                count,
            )
            yield ERROR, text % {"n": count}

    def _refusal(self, cause: str, step: str) -> str:
        return format_html("{} {}", cause, advise(self._viewer.may, step, needs="discard"))

    def _log_message(self, count: int) -> str:
        return f"{_DONE[self._verb]} {counted(count, 'dead letter')}."

    def _origin(self) -> str:
        if ids.split(job_id := self._form.get("from_job", "")):
            return self._page.job_url(job_id)
        return self._page.return_url(self._request, self._list_url())

    def _list_url(self) -> str:
        url = f"{self._page.url('deadletterlist_changelist')}?{urlencode(self._filter.fields)}"
        return url.removesuffix("?")
