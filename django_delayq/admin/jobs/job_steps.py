"""Words the steps that would start a job, for the user who reads its page."""

from typing import NamedTuple

from django.contrib.admin.utils import quote
from django.utils.translation import gettext_lazy

from ...engine.explanation.causes import Action, Step
from ..advice import Permission, advise
from ..summaries import Viewer


class _Advice(NamedTuple):
    """The arguments of `advise`. In `text` and `code`, "%(name)s" is the step's target."""

    text: object
    code: str = ""
    needs: Permission = "server"
    page: str = ""


_ADVICE = {
    Action.RUN_NOW: _Advice(
        gettext_lazy("use “Run now” to make it due at once, if it should not wait for its time"),
        needs="replay",
    ),
    Action.REPLAY: _Advice(gettext_lazy("replay the dead letter %(name)s"), needs="replay"),
    Action.DISCARD: _Advice(gettext_lazy("discard the dead letter %(name)s"), needs="discard"),
    Action.RESUME: _Advice(
        gettext_lazy("resume the queue “%(name)s”"), needs="pause", page="queuelist_changelist"
    ),
    Action.CHECK_WORKERS: _Advice(
        gettext_lazy("see what the workers are doing"), needs="view", page="workerlist_changelist"
    ),
    Action.START_WORKER: _Advice(
        gettext_lazy("start a worker"), "manage.py runqueue --queues %(name)s"
    ),
    Action.DEPLOY_TASK: _Advice(
        gettext_lazy(
            "restart the workers on code that has the task, or give its successor this option"
        ),
        'aliases=["%(name)s"]',
    ),
    Action.DECLARE_QUEUE: _Advice(
        gettext_lazy("name the queue in this setting, and restart the workers"), 'DELAYQ["QUEUES"]'
    ),
    Action.RESTORE: _Advice(gettext_lazy("rebuild the lost jobs"), "manage.py delayq restore"),
    Action.ADOPT: _Advice(
        gettext_lazy("adopt the jobs, but only if the database has moved and is no copy"),
        "manage.py delayq restore",
    ),
}


def advice(step: Step, job_id: str, viewer: Viewer) -> str:
    """One sentence of HTML. A step on the page's own job has no link, since its button is there."""
    text, code, needs, page = _ADVICE[step.action]
    url = viewer.url(page) if page else ""
    if step.action is Action.REPLAY and step.target != job_id:
        url = viewer.url("jobrecord_change", quote(step.target))
    named = {"name": step.target}
    return advise(viewer.may, str(text) % named, code % named, needs=needs, url=url)
