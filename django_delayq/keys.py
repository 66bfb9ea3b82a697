"""Business keys of a task that has moved: its jobs may be in any queue that its aliases name."""

from collections.abc import Iterable, Iterator

from .broker import Store, Subject, get_store
from .jobs import Outcome, State, StoredJob
from .options import Options


def places(options: Options, key: str, outside: str = "") -> Iterator[tuple[Store, Subject]]:
    """Where a job with the key may be, the task's current queue first."""
    for queue, names in options.names_by_queue().items():
        if queue != outside:
            yield get_store(queue), Subject(key, names)


def holder(options: Options, key: str, outside: str = "") -> StoredJob | None:
    """The unstarted job with the key, or else one that is running."""
    running = None
    for store, subject in places(options, key, outside):
        job = store.lookup(subject)
        if job and job.state is not State.RUNNING:
            return job
        running = running or job
    return running


def unstarted_outside(queue: str, options: Options, key: str) -> StoredJob | None:
    job = holder(options, key, outside=queue)
    return job if job and job.state is not State.RUNNING else None


def best(outcomes: Iterable[Outcome]) -> Outcome:
    found = set(outcomes)
    return next((o for o in (Outcome.APPLIED, Outcome.RUNNING) if o in found), Outcome.NOT_FOUND)
