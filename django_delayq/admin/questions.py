"""What the actions' questions share.

A question is a GET page whose URL holds all that it asks about, so Back, a reload and a login lead
to it again. Only its answer is a POST, and the reply to a POST is always a redirect.
"""

from collections.abc import Mapping
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponseRedirect
from django.utils.encoding import escape_uri_path
from django.utils.http import urlencode
from django.utils.translation import gettext, ngettext

from ..core.labels import whole_number
from ..engine.dependencies.affected_jobs import AffectedJobs
from . import stores
from .base import Context
from .summaries import Viewer

# Marks the URL that an answer is posted to. A GET of that URL is an answer that the login page
# intercepted: it redirects to the same URL afterwards, but drops the POST.
_ANSWERED = "answered"
_NAMED_DEPENDENTS = 10


def redirect_to_question(request: HttpRequest, query: Mapping[str, Any]) -> HttpResponseRedirect:
    """Redirects to the request's own path, with the values in `query` that are not empty."""
    given = {name: value for name, value in query.items() if value}
    return HttpResponseRedirect(f"{escape_uri_path(request.path)}?{urlencode(given, doseq=True)}")


def form_context(request: HttpRequest, origin: str) -> Context:
    """The context for a question's form: where it posts to, and where the user came from."""
    url = request.get_full_path()
    return {"origin": origin, "answer_url": f"{url}{'&' if '?' in url else '?'}{_ANSWERED}=1"}


def was_interrupted(request: HttpRequest) -> bool:
    return _ANSWERED in request.GET


def ask_again(request: HttpRequest) -> HttpResponseRedirect:
    """Says that a login swallowed the answer. It redirects, so that Back does not say so again."""
    text = gettext("The action was not carried out, because you had to log in. Please try again.")
    messages.warning(request, text)
    return redirect_to_question(request, dict(request.GET.lists()) | {_ANSWERED: ""})


def affected_jobs(viewer: Viewer) -> AffectedJobs:
    """A new collection of dependents. It is incomplete if Redis has lost jobs of any queue."""
    affected = AffectedJobs(stores.fail_fast())
    affected.is_incomplete = bool(viewer.redis.losses)
    return affected


def dependents_context(affected: AffectedJobs) -> Context:
    """The context for parts/question_dependents.html."""
    groups = [
        {
            "sentence": sentence,
            "named": jobs[:_NAMED_DEPENDENTS],
            "has_more": len(jobs) > _NAMED_DEPENDENTS,
        }
        for sentence, jobs in [
            (_about_cancelled(affected), affected.cancelled),
            (_about_conditional(affected), affected.conditional),
        ]
        if sentence
    ]
    return {"dependents": groups}


def about_dependents(affected: AffectedJobs) -> str:
    """Says what happens to the dependents, or returns "" if there are none."""
    return f"{_about_cancelled(affected)} {_about_conditional(affected)}".strip()


def _about_cancelled(affected: AffectedJobs) -> str:
    if not (count := len(affected.cancelled)):
        unknown = gettext("Dependent jobs may be cancelled too. Not all jobs could be checked.")
        return unknown if affected.is_incomplete else ""
    if affected.is_incomplete:
        text = ngettext(
            "At least %(n)s dependent job will be cancelled. Not all jobs could be checked.",
            "At least %(n)s dependent jobs will be cancelled. Not all jobs could be checked.",
            count,
        )
    else:
        text = ngettext(
            "%(n)s dependent job will be cancelled.",
            "%(n)s dependent jobs will be cancelled.",
            count,
        )
    return text % {"n": whole_number(count)}


def _about_conditional(affected: AffectedJobs) -> str:
    if not (count := len(affected.conditional)):
        return ""
    if affected.is_incomplete:
        text = ngettext(
            "At least %(n)s dependent job will run, once all its prerequisites have ended.",
            "At least %(n)s dependent jobs will run, once all their prerequisites have ended.",
            count,
        )
    else:
        text = ngettext(
            "%(n)s dependent job will run, once all its prerequisites have ended.",
            "%(n)s dependent jobs will run, once all their prerequisites have ended.",
            count,
        )
    return text % {"n": whole_number(count)}
