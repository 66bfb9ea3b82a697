"""Business keys of a task that has moved: its jobs may be in any queue that it has had."""

from collections.abc import Iterator

from ..broker import Subject, get_store
from ..core.job import State, StoredJob
from ..core.options import Options
from . import former_queues


def names_by_queue(options: Options) -> dict[str, list[str]]:
    """The queues that the task declares, and then any other that still has its keyed jobs."""
    names = options.names_by_queue()
    for queue in former_queues.of_task(options.name):
        names.setdefault(queue, names[options.queue])
    return names


def places(options: Options, key: str) -> Iterator[tuple[str, Subject]]:
    """The queues where a job with the key may be, the task's current one first."""
    for queue, names in names_by_queue(options).items():
        yield queue, Subject(key, names)


def holder(options: Options, key: str, outside: str = "") -> StoredJob | None:
    """The unstarted job with the key, or else one that is running."""
    running = None
    for queue, subject in places(options, key):
        job = None if queue == outside else get_store(queue).lookup(subject)
        if job and job.state is not State.RUNNING:
            return job
        running = running or job
    return running
