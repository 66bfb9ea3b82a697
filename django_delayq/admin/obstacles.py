"""The warnings that a queue is paused or has no working worker, and the steps that help."""

from collections.abc import Iterable, Iterator

from django.utils.html import format_html
from django.utils.translation import gettext

from ..broker import WorkerRegistry
from ..core import registry
from ..core.conf import get_config
from ..engine.obstacles import Obstacle, worker_obstacle
from . import stores
from .advice import Remedy
from .summaries import Viewer


def of_queues(viewer: Viewer, queues: Iterable[str]) -> Iterator[str]:
    """A warning for each thing that keeps the due jobs of these queues from starting."""
    for queue in queues:
        if stores.store(queue).stats().paused:
            yield warning(viewer, Obstacle.PAUSED, queue)
        yield from of_workers(viewer, queue)


def of_workers(viewer: Viewer, queue: str) -> Iterator[str]:
    """A warning if no worker would claim a due job of the queue."""
    obstacle = worker_obstacle(WorkerRegistry(stores.fail_fast(), queue).workers())
    if obstacle and not get_config().eager:
        yield warning(viewer, obstacle, queue)


def warning(viewer: Viewer, obstacle: Obstacle, queue: str) -> str:
    """HTML that names an obstacle which stops the queue, with a step for this user."""
    problem, remedy = describe(obstacle, queue)
    return format_html("{} {}", problem, viewer.advise(remedy))


def describe(obstacle: Obstacle, queue: str) -> tuple[str, Remedy]:
    if obstacle is Obstacle.PAUSED:
        problem = gettext("The queue “%(name)s” is paused, so none of its jobs starts.")
        remedy = resume(queue)
    elif obstacle is Obstacle.STALLED:
        problem = gettext("Every worker of the queue “%(name)s” is held up.")
        remedy = check_workers()
    else:
        problem = gettext("The queue “%(name)s” has no worker, so none of its jobs starts.")
        remedy = start_worker(queue)
    return problem % {"name": queue}, remedy


def resume(queue: str) -> Remedy:
    if queue not in registry.queue_names():
        return Remedy(gettext("declare it, so that it can be resumed"), 'DELAYQ["QUEUES"]')
    step = gettext("resume the queue “%(name)s”") % {"name": queue}
    return Remedy(step, needs="pause", page="queuelist")


def start_worker(queue: str) -> Remedy:
    # `runqueue` refuses a queue that is not declared.
    if queue not in registry.queue_names():
        return declare_queue()
    return Remedy(gettext("start a worker"), f"manage.py runqueue --queues {queue}")


def declare_queue() -> Remedy:
    step = gettext("name the queue in this setting, and restart the workers")
    return Remedy(step, 'DELAYQ["QUEUES"]')


def check_workers() -> Remedy:
    return Remedy(gettext("see what the workers are doing"), needs="view", page="workerlist")
