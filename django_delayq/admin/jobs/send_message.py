"""Sending a message to a workflow's run. A GET shows the form, and a POST sends."""

import json
import secrets
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django.views.decorators.debug import sensitive_post_parameters, sensitive_variables

from ...core import codec, fields, journal
from ...core.conf import get_config
from ...core.job import ENDED_STATES, StoredJob
from ...core.labels import label
from ...core.options.validators import key_text
from ...db import workflows as stored
from ...engine import workflows
from ...exceptions import InvalidOption, SerializationError
from .. import change_log, obstacles, questions, stores, typed_json
from ..base import PageAdmin, report_errors
from ..summaries import Viewer
from . import job_actions


class _MessageForm(forms.Form):
    name = forms.CharField(label=_("Name"), widget=forms.TextInput({"autocomplete": "off"}))
    value = forms.CharField(
        label=_("Value"),
        required=False,
        widget=forms.Textarea({"rows": 4}),
        help_text=_("JSON, such as 42, “text” in quotes, or an object. Empty means None."),
    )
    id = forms.CharField(
        label=_("Message id"),
        required=False,
        widget=forms.TextInput({"autocomplete": "off"}),
        help_text=_("Optional. The run accepts only one message with this id."),
    )
    once = forms.CharField(widget=forms.HiddenInput, required=False)

    def clean_name(self) -> str:
        try:
            return workflows.message_name(self.cleaned_data["name"])
        except InvalidOption:
            text = gettext("A name has up to 100 letters, digits and . : / - _ and no spaces.")
            raise forms.ValidationError(text) from None

    def clean_value(self) -> Any:
        typed = typed_json.parse(self.cleaned_data["value"] or "null")
        try:
            value = codec.decode(json.dumps(typed).encode())
            codec.encode(value, get_config().max_payload)
        except (SerializationError, codec.EncodeError) as error:
            text = gettext("A value cannot be stored: %(cause)s")
            raise forms.ValidationError(text % {"cause": error.__cause__ or error}) from None
        return value

    def clean_id(self) -> str:
        try:
            return self.cleaned_data["id"] and key_text(self.cleaned_data["id"])
        except InvalidOption as error:
            text = gettext("An id follows the rules of a key: %(cause)s")
            raise forms.ValidationError(text % {"cause": error}) from None

    def sender_id(self) -> str:
        """The typed id, or else one that only a second click on the same form repeats."""
        once = self.cleaned_data["once"] or secrets.token_hex()
        content = journal.digest(once, self.cleaned_data["name"], self.data.get("value", ""))
        return self.cleaned_data["id"] or f"admin:{content}"


@sensitive_post_parameters("value")
@sensitive_variables()
def respond(request: HttpRequest, job_id: str, *, page: PageAdmin) -> HttpResponse:
    parts = job_actions.split_id(job_id)
    origin = page.return_url(request, page.job_url(job_id))
    viewer = Viewer(request, page.admin_site)
    with report_errors(request):
        job = stores.find_job(*parts)
        if job is None or job.state in ENDED_STATES or not job.has(fields.WORKFLOW):
            messages.warning(request, _why_no_message(job))
        elif request.method != "POST" and questions.was_interrupted(request):
            return questions.ask_again(request)
        elif request.method != "POST" or not (form := _MessageForm(request.POST)).is_valid():
            # A refused form is not redirected to, since its value must stay out of the URL.
            return _ask(page, viewer, job, origin)
        else:
            _send(viewer, job, form)
    return HttpResponseRedirect(origin)


def _why_no_message(job: StoredJob | None) -> str:
    if job is None:
        return gettext("No message was sent: the run has ended, or Redis has lost it.")
    if job.state in ENDED_STATES:
        text = gettext("The run has ended, so it refuses messages. Its state: %(state)s.")
        return text % {"state": label(job.state)}
    return gettext("This job is not a workflow's run, so it cannot receive a message.")


def _names(job: StoredJob) -> tuple[list[str], list[str]]:
    """The names that the run waits for, and those that it refuses after a timeout or a cancel."""
    row = stored.runs().filter(pk=job.id).values_list("awaited", "closed").first()
    awaited, closed = row or ("", "")
    return awaited.split(), closed.split()


def _ask(page: PageAdmin, viewer: Viewer, job: StoredJob, origin: str) -> HttpResponse:
    request, (awaited, closed) = viewer.request, _names(job)
    initial = {"once": secrets.token_hex(), "name": awaited[0] if len(awaited) == 1 else ""}
    context = questions.form_context(request, origin) | {
        "form": _MessageForm(request.POST if request.method == "POST" else None, initial=initial),
        "jobs": [viewer.summary(job)],
        "now": stores.now(),
        "awaited": ", ".join(awaited),
        "closed": ", ".join(closed),
        "obstacles": list(obstacles.of_queues(viewer, [job.queue])),
    }
    return page.render(request, "send_message.html", context, gettext("Send a message"))


def _send(viewer: Viewer, job: StoredJob, form: _MessageForm) -> None:
    request, name, sender_id = viewer.request, form.cleaned_data["name"], form.sender_id()
    named, user = {"name": name}, change_log.user_name(request)
    # Read all that the messages need first, so that an error cannot hide a message that was sent.
    warnings, (awaited, _) = list(obstacles.of_queues(viewer, [job.queue])), _names(job)
    if stored.messages().filter(job_id=job.id, sender_id=journal.digest(sender_id)).exists():
        text = gettext("The run has accepted this message before, so it was not sent again.")
        if form.cleaned_data["id"]:
            text = gettext("The run already has a message with that id, so this one was not sent.")
        messages.warning(request, text)
    elif not workflows.send(name, form.cleaned_data["value"], sender_id, job_id=job.id, user=user):
        text = gettext("The run refused the message “%(name)s”, because it has ended.")
        if name in _names(job)[1]:
            text = gettext(
                "The run refused the message “%(name)s”: its wait for it has timed out or was "
                "cancelled."
            )
        messages.error(request, text % named)
    else:
        change_log.log_jobs(request, [job], f"Sent the message {name}.")
        messages.success(request, gettext("The run accepted the message “%(name)s”.") % named)
        if name not in awaited:
            warnings = [gettext("It is not waiting for that name now, and keeps the message.")]
        for warning in warnings:
            messages.warning(request, warning)
