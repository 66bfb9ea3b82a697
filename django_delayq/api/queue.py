"""The `Queue` handle: inspect a queue, pause it, and replay or discard its dead letters."""

from collections.abc import AsyncIterator, Callable, Iterator, Sized
from itertools import islice
from typing import Any

from asgiref.sync import sync_to_async

from ..broker import get_store
from ..core import registry
from ..core.job import QueueStats, State, StoredJob
from ..core.text import suggest
from ..engine import dead_letters, pauses
from ..engine.dead_letters import BulkAction, ErrorFilter
from ..exceptions import InvalidOption
from .job import Job
from .task import Task

_LISTED = (State.SCHEDULED, State.WAITING, State.READY, State.RUNNING, State.DEAD)

TaskFilter = Task[..., Any] | str | None


class Queue:
    """A named queue. Get one from `get_queue()`."""

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def name(self) -> str:
        return self._name

    def stats(self) -> QueueStats:
        return get_store(self._name).stats()

    def jobs(self, state: State | str) -> Iterator[Job]:
        """The jobs in an unfinished state, or the dead letters, fetched page by page."""
        if state not in _LISTED:
            raise InvalidOption(
                f"A queue cannot list {str(state)!r} jobs. {suggest(state, map(str, _LISTED))} "
                "Finished jobs are in JobRecord."
            )
        return (Job(job.queue, job.token) for job in get_store(self._name).jobs(State(state)))

    def replay(self, task: TaskFilter = None, error: ErrorFilter = None) -> int:
        """Replay the matching dead letters and count them. One that would not run stays dead."""
        return self._for_dead_letters(task, error, BulkAction().replay)

    def discard(self, task: TaskFilter = None, error: ErrorFilter = None) -> int:
        """Discard the matching dead letters and count them."""
        return self._for_dead_letters(task, error, BulkAction().discard)

    def pause(self) -> None:
        """Stop all workers from starting the queue's jobs, at once, even inside a transaction."""
        pauses.decide(self._name, pause=True)

    def resume(self) -> None:
        pauses.decide(self._name, pause=False)

    async def apause(self) -> None:
        await sync_to_async(self.pause)()

    async def aresume(self) -> None:
        await sync_to_async(self.resume)()

    async def astats(self) -> QueueStats:
        return await sync_to_async(self.stats)()

    async def ajobs(self, state: State | str) -> AsyncIterator[Job]:
        jobs = self.jobs(state)
        while page := await sync_to_async(lambda: list(islice(jobs, 100)))():
            for job in page:
                yield job

    async def areplay(self, task: TaskFilter = None, error: ErrorFilter = None) -> int:
        return await sync_to_async(self.replay)(task, error)

    async def adiscard(self, task: TaskFilter = None, error: ErrorFilter = None) -> int:
        return await sync_to_async(self.discard)(task, error)

    def __repr__(self) -> str:
        return f"<Queue {self._name}>"

    def _for_dead_letters(
        self, task: TaskFilter, error: ErrorFilter, act: Callable[[list[StoredJob]], Sized]
    ) -> int:
        if not isinstance(task, Task | str | None):
            raise InvalidOption(f"task must be a task or its name, not {task!r}.")
        jobs = dead_letters.matching(
            self._name, task.name if isinstance(task, Task) else task, error
        )
        return sum(len(act(batch)) for batch in dead_letters.batches(jobs))


def get_queue(name: str = "default") -> Queue:
    return Queue(registry.require_queue(name))
