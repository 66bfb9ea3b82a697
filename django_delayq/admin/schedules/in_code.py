"""The schedules in code, with their last runs, missed ticks and next runs."""

from collections.abc import Iterator, Sequence
from functools import partial

from django.http import Http404
from django.utils.html import format_html
from django.utils.translation import gettext, gettext_lazy

from ...core import registry
from ...core.job import State
from ...core.labels import exact_span
from ...core.options import Options
from ...core.options.schedule import Cron, Interval
from ...engine.obstacles import Obstacle
from ...engine.schedules.status import ScheduleStatus, read_statuses
from .. import obstacles, stores
from ..advice import advise
from ..base import Context
from ..summaries import Viewer
from . import run_now

# What stands in place of the next run.
IN_BRIEF = {
    Obstacle.EAGER: gettext_lazy("Not in eager mode"),
    Obstacle.NO_REDIS: gettext_lazy("Unknown without Redis"),
    Obstacle.NO_WORKER: gettext_lazy("No worker"),
    Obstacle.STALLED: gettext_lazy("Workers are held up"),
    Obstacle.UNSEEN: gettext_lazy("Not picked up"),
    Obstacle.OVERDUE: gettext_lazy("Not picked up"),
    Obstacle.PAUSED: gettext_lazy("Queue is paused"),
}


def describe(periodic: Sequence[Options], viewer: Viewer) -> tuple[list[Context], list[str]]:
    """The table's rows for these tasks, and notices of what keeps them from running."""
    statuses = _read(periodic, viewer)
    notices = (
        _notice(viewer, obstacle, status.options)
        for status in statuses
        for obstacle in status.obstacles
    )
    return list(map(_row, statuses)), list(filter(None, notices))


def run_of(name: str) -> run_now.Run:
    options = _periodic(name)
    return run_now.Run(options, partial(_describe_run, options))


def _describe_run(options: Options, viewer: Viewer) -> Context:
    [status] = _read([options], viewer)
    stops = [obstacle for obstacle in status.obstacles if obstacle.stops_queue]
    return {
        "consequences": list(_consequences(status)),
        "notices": [_notice(viewer, obstacle, options) for obstacle in stops],
    }


def _notice(viewer: Viewer, obstacle: Obstacle, options: Options) -> str:
    """Says what the obstacle is, and what this user can do about it."""
    if obstacle.stops_queue:
        return obstacles.warning(viewer, obstacle, options.queue)
    if obstacle in (Obstacle.UNSEEN, Obstacle.OVERDUE):
        text = gettext(
            "The workers of “%(name)s” have not picked up the schedule of “%(task)s”. "
            "They may be starting, or running other code."
        )
        step = advise(viewer.may, gettext("restart them if this lasts"))
    elif obstacle is Obstacle.EAGER:
        text = gettext("In eager mode, schedules do not fire.")
        step = advise(viewer.may, gettext("use Run now"), needs="replay")
    else:
        return ""
    return format_html("{} {}", text % {"name": options.queue, "task": options.name}, step)


def _periodic(name: str) -> Options:
    declaration = registry.find(name)
    if declaration is None or declaration.options.schedule is None:
        raise Http404(gettext("There is no such schedule."))
    return declaration.options


def _read(periodic: Sequence[Options], viewer: Viewer) -> list[ScheduleStatus]:
    read = partial(read_statuses, periodic, read_records=viewer.records.read)
    return viewer.redis.read(lambda: read(stores.fail_fast())) or read(None)


def _row(status: ScheduleStatus) -> Context:
    schedule, last = status.schedule, status.last_run
    is_stale = bool(status.missed or status.obstacles)
    return {
        **status._asdict(),
        "task": status.options.name,
        "queue": status.options.queue,
        "cron": schedule.expression if isinstance(schedule, Cron) else "",
        "every": exact_span(schedule.millis) if isinstance(schedule, Interval) else "",
        "zone": str(schedule.zone),
        "catch_up": schedule.catch_up,
        # A green badge would suggest that the schedule still works.
        "colour": last and not (is_stale and last.state is State.SUCCEEDED) and last.state,
        "obstacles": [IN_BRIEF[obstacle] for obstacle in status.obstacles],
    }


def _consequences(status: ScheduleStatus) -> Iterator[str]:
    """Says when a run that is enqueued now would start."""
    last, limit = status.last_run, status.options.concurrency
    is_held = any(obstacle.stops_queue for obstacle in status.obstacles)
    is_going = status.skips_ticks or bool(last and last.is_going)
    if Obstacle.EAGER in status.obstacles:
        yield gettext("It runs at once, in this process.")
        return
    if is_held:
        yield gettext("It will not start yet, and waits in the queue.")
    elif not (is_going and limit == 1):
        yield gettext("It starts as soon as a worker is free and the task's limits allow.")
    if is_going and limit == 1:
        yield gettext("An earlier run is not over. The two run one after the other.")
    elif is_going:
        yield gettext("An earlier run is not over. The two may run at the same time.")
    if status.missed and status.schedule.catch_up:
        yield gettext("It is in addition to any missed tick that a worker catches up on.")
