"""What the thread pool and the event loop have in common."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from queue import SimpleQueue

from .attempt import Attempt
from .mailbox import drain
from .watchdog import Watchdog


class Executor(ABC):
    """Runs up to `size` attempts at once. Its methods are for the dispatcher's thread alone."""

    def __init__(self, size: int, watchdog: Watchdog, on_finish: Callable[[Attempt], None]) -> None:
        self.size = size
        self.load = 0  # submitted, and neither collected nor taken back
        self._watchdog = watchdog
        self._on_finish = on_finish
        self._inbox: SimpleQueue[Attempt] = SimpleQueue()
        self._submitted: deque[Attempt] = deque()

    @property
    def free(self) -> int:
        """Negative while attempts wait."""
        return self.size - self.load

    def submit(self, attempts: list[Attempt]) -> None:
        self.load += len(attempts)
        self._submitted.extend(attempts)
        for attempt in attempts:
            self._inbox.put(attempt)
        self._wake()

    def waiting_since(self) -> float | None:
        """When the oldest attempt that has not begun was claimed."""
        submitted = self._submitted
        while submitted and submitted[0].began is not None:
            submitted.popleft()
        return submitted[0].claimed if submitted else None

    def take_back(self) -> Iterator[Attempt]:
        """Remove the attempts that have not begun."""
        self._submitted.clear()
        for attempt in drain(self._inbox):
            self.load -= 1
            yield attempt

    @abstractmethod
    def _wake(self) -> None:
        """See to it that the inbox is being emptied."""

    def _finish(self, attempt: Attempt) -> None:
        self._watchdog.forget(attempt)
        self._on_finish(attempt)
