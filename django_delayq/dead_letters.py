"""Choosing dead letters, and replaying them under their task's current settings."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, auto

from . import keys, registry
from .broker import Cancel, Revival, Subject, get_store, in_batches
from .exceptions import InvalidOption
from .jobs import MALFORMED, Failure, Outcome, State, StoredJob
from .options import Options
from .wording import class_name

ErrorFilter = type[BaseException] | tuple[type[BaseException], ...] | str | None


class Refusal(Enum):
    """Why a dead letter stays dead."""

    KEY_TAKEN = auto()
    MALFORMED = auto()


def find(queue: str, token: str) -> StoredJob | None:
    job = get_store(queue).lookup(Subject(token))
    return job if job and job.state is State.DEAD else None


def batches(jobs: Iterable[StoredJob]) -> Iterator[list[StoredJob]]:
    return in_batches(jobs, lambda job: len(job.payload) + len(job.outcome))


def matching(queue: str, task: str | None, error: ErrorFilter) -> Iterator[StoredJob]:
    """`error` is an exception class, which covers its subclasses, or text in "Type: message"."""
    error_matches = _error_test(error)
    wanted = task and _current_name(task)
    return (
        job
        for job in get_store(queue).jobs(State.DEAD)
        if (task is None or _current_name(job.task) == wanted)
        and error_matches(Failure.from_outcome(job.outcome))
    )


def _current_name(name: str) -> str:
    declaration = registry.find(name)
    return declaration.options.name if declaration else name


def _error_test(error: object) -> Callable[[Failure | None], bool]:
    if error is None:
        return lambda failure: True
    if isinstance(error, str) and error:
        return lambda failure: failure is not None and error in str(failure)
    classes = error if isinstance(error, tuple) else (error,)
    if not all(isinstance(cls, type) and issubclass(cls, BaseException) for cls in classes):
        raise InvalidOption(f"error must be an exception class or some text, not {error!r}.")
    names = set(_family_names(classes))
    return lambda failure: failure is not None and failure.type in names


def _family_names(classes: Iterable[type]) -> Iterator[str]:
    for cls in classes:
        yield class_name(cls)
        yield from _family_names(cls.__subclasses__())


def replay(queue: str, jobs: Sequence[StoredJob], by: str = "") -> list[Outcome | Refusal]:
    """What came of each job. `by` names the user of the admin."""
    rivals = {job.token: rival for job in jobs if (rival := _holder_elsewhere(job))}
    results: dict[str, Outcome | Refusal] = {
        token: Refusal.KEY_TAKEN
        for token, rival in rivals.items()
        if rival.state is not State.RUNNING
    }
    results |= {job.token: Refusal.MALFORMED for job in jobs if job.task == MALFORMED}
    free = [job for job in jobs if job.token not in results]
    outcomes = get_store(queue).replay([_revival(job) for job in free], by)
    for job, outcome in zip(free, outcomes, strict=True):
        results[job.token] = Refusal.KEY_TAKEN if outcome is None else outcome
        # A retry sees only its own queue's keys, so the running job has to be told.
        if outcome and (rival := rivals.get(job.token)):
            get_store(rival.queue).apply(Cancel(Subject(rival.token), winner=job.id, by=by))
    return [results[job.token] for job in jobs]


def _revival(job: StoredJob) -> Revival:
    declaration = registry.find(job.task)
    # The worker may know a task that this process does not.
    options = declaration.options if declaration else Options(job.task, priority=job.priority)
    options = options.for_payload(job.payload)
    names = options.names_by_queue().get(job.queue, [job.task])
    keep_millis = options.keep_millis if declaration else None
    return Revival(job.token, job.version, names, options.priority, keep_millis)


def _holder_elsewhere(job: StoredJob) -> StoredJob | None:
    declaration = registry.find(job.task)
    if job.key is None or declaration is None:
        return None
    return keys.holder(declaration.options, job.key, outside=job.queue)
