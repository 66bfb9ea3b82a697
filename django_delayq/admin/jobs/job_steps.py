"""Words the steps that would start a job, for the user who reads its page."""

from django.utils.translation import gettext

from ...engine.explanation.causes import Step, StepKind
from .. import obstacles
from ..advice import Remedy
from ..summaries import Viewer


def advice(step: Step, job_id: str, viewer: Viewer) -> str:
    """One sentence of HTML. A step on the page's own job has no link, since its button is there."""
    remedy = _remedy(step.kind, step.target)
    return viewer.advise(remedy._replace(job_id="") if remedy.job_id == job_id else remedy)


def _remedy(kind: StepKind, target: str) -> Remedy:
    match kind:
        case StepKind.RUN_NOW:
            step = gettext(
                "use “Run now” to make it due at once, if it should not wait for its time"
            )
            return Remedy(step, needs="replay")
        case StepKind.LIFT_HOLD:
            step = gettext("use “Run now” to end the hold on its whole group")
            return Remedy(step, needs="replay")
        case StepKind.REPLAY:
            step = gettext("replay the dead letter %(name)s") % {"name": target}
            return Remedy(step, needs="replay", job_id=target)
        case StepKind.DISCARD:
            step = gettext("discard the dead letter %(name)s") % {"name": target}
            return Remedy(step, needs="discard", job_id=target)
        case StepKind.RESUME:
            return obstacles.resume(target)
        case StepKind.CHECK_WORKERS:
            return obstacles.check_workers()
        case StepKind.START_WORKER:
            return obstacles.start_worker(target)
        case StepKind.DECLARE_QUEUE:
            return obstacles.declare_queue()
        case StepKind.DEPLOY_TASK:
            step = gettext(
                "restart the workers on code that has the task, or give its successor this option"
            )
            return Remedy(step, f'aliases=["{target}"]')
        case StepKind.RESTORE:
            return Remedy(gettext("rebuild the lost jobs"), "manage.py delayq restore")
        case StepKind.ADOPT:
            step = gettext("adopt the jobs, but only if the database has moved and is no copy")
            return Remedy(step, "manage.py delayq restore")
