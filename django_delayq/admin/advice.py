"""Words a piece of advice for its reader: as a step to take, or as whom to ask for that step."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.text import capfirst
from django.utils.translation import gettext, gettext_lazy

from .access import Access

Permission = Literal["view", "payload", "replay", "discard", "pause", "delete_schedule", "server"]

_REQUESTS = {
    "view": gettext_lazy("ask someone who may see jobs to %(step)s"),
    "payload": gettext_lazy("ask someone who may see arguments and errors to %(step)s"),
    "replay": gettext_lazy("ask someone who may replay and reschedule jobs to %(step)s"),
    "discard": gettext_lazy("ask someone who may cancel and discard jobs to %(step)s"),
    "pause": gettext_lazy("ask someone who may pause and resume queues to %(step)s"),
    "delete_schedule": gettext_lazy("ask someone who may delete schedules to %(step)s"),
    "server": gettext_lazy("ask a developer or system administrator to %(step)s"),
}


class Remedy(NamedTuple):
    """Advice from code that knows neither the user nor the admin site. `Viewer.advise` words it.

    The first three fields are the arguments of `advise`, and the others say where to link to.
    """

    step: str
    code: str = ""
    needs: Permission = "server"
    page: str = ""  # a list, by the name of its model
    query: Mapping[str, str] = {}
    anchor: str = ""  # a place in the reader's own page, which is linked instead of `page`
    job_id: str = ""


def advise(
    may: Access, step: str, code: str = "", *, needs: Permission = "server", url: str = ""
) -> SafeString:
    """Returns one sentence of HTML that tells this user to take `step`, or whom to ask for it.

    `step` is a translated verb phrase, in lower case and with no full stop: "start a worker".
    `code` is the command or setting that goes with it. `url` is the page where the step is
    taken, and is linked only for a user who has the permission `needs`.
    """
    if not getattr(may, needs):
        step, url = _REQUESTS[needs] % {"step": step}, ""
    text = format_html('<a href="{}">{}</a>', url, capfirst(step)) if url else capfirst(step)
    if code:
        return format_html(gettext("{step}: <code>{code}</code>"), step=text, code=code)
    return format_html(gettext("{step}."), step=text)
