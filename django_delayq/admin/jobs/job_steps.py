"""Words the steps that would start a job, for the user who reads its page."""

from django.utils.translation import gettext

from ...engine.explanation.causes import Action, Step
from .. import holdups
from ..advice import Remedy
from ..summaries import Viewer


def advice(step: Step, job_id: str, viewer: Viewer) -> str:
    """One sentence of HTML. A step on the page's own job has no link, since its button is there."""
    remedy = _remedy(step.action, step.target)
    return viewer.advise(remedy._replace(job_id="") if remedy.job_id == job_id else remedy)


def _remedy(action: Action, target: str) -> Remedy:
    match action:
        case Action.RUN_NOW:
            step = gettext(
                "use “Run now” to make it due at once, if it should not wait for its time"
            )
            return Remedy(step, needs="replay")
        case Action.REPLAY:
            step = gettext("replay the dead letter %(name)s") % {"name": target}
            return Remedy(step, needs="replay", job_id=target)
        case Action.DISCARD:
            step = gettext("discard the dead letter %(name)s") % {"name": target}
            return Remedy(step, needs="discard", job_id=target)
        case Action.RESUME:
            return holdups.resume(target)
        case Action.CHECK_WORKERS:
            return holdups.check_workers()
        case Action.START_WORKER:
            return holdups.start_worker(target)
        case Action.DECLARE_QUEUE:
            return holdups.declare_queue()
        case Action.DEPLOY_TASK:
            step = gettext(
                "restart the workers on code that has the task, or give its successor this option"
            )
            return Remedy(step, f'aliases=["{target}"]')
        case Action.RESTORE:
            return Remedy(gettext("rebuild the lost jobs"), "manage.py delayq restore")
        case Action.ADOPT:
            step = gettext("adopt the jobs, but only if the database has moved and is no copy")
            return Remedy(step, "manage.py delayq restore")
