"""What the thread pool and the event loop have in common."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain

from .attempt import Attempt, Interruption
from .watchdog import Watchdog


class Executor(ABC):
    """Runs up to `size` attempts at once. Only the dispatcher's thread calls its public methods."""

    def __init__(self, size: int, watchdog: Watchdog, on_finish: Callable[[Attempt], None]) -> None:
        self.size = size
        self.load = 0  # submitted, and neither collected nor taken back
        self.last_began = 0.0  # as far as `waiting_since` has seen
        self._watchdog = watchdog
        self._on_finish = on_finish
        self._inbox: deque[Attempt] = deque()
        self._lowest_priority = math.inf  # that the inbox may have
        self._staged: list[Attempt] = []
        self._submitted: deque[Attempt] = deque()

    @property
    def free(self) -> int:
        """How many more attempts it can run. Negative while attempts wait."""
        return self.size - self.load

    @property
    def is_full(self) -> bool:
        """Whether it runs as many attempts as it can."""
        return self.load - len(self._inbox) - len(self._staged) >= self.size

    def submit(self, attempts: list[Attempt]) -> None:
        """Stage one queue's attempts, sorted by priority. They count as load, but do not begin."""
        self.load += len(attempts)
        self._staged += attempts

    def start_staged(self) -> None:
        attempts, self._staged = self._staged, []
        if not attempts:
            return
        first, last = attempts[0].job, attempts[-1].job
        lowest = self._lowest_priority if self._inbox else math.inf
        self._lowest_priority = min(lowest, last.priority)
        self._submitted.extend(attempts)
        self._inbox.extend(attempts)
        if first.priority > lowest:
            self._sort(first.queue)
        self._wake()

    def _sort(self, queue: str) -> None:
        """Sort one queue's waiting attempts by priority. Other queues' keep their places."""
        waiting = list(iter(self._take, None))
        own = [attempt for attempt in waiting if attempt.job.queue == queue]
        ranked = iter(sorted(own, key=lambda attempt: -attempt.job.priority))
        self._inbox.extend([next(ranked) if each.job.queue == queue else each for each in waiting])

    def waiting_since(self) -> float | None:
        """When the oldest attempt that has not begun was claimed."""
        submitted = self._submitted
        while submitted and (began := submitted[0].began) is not None:
            submitted.popleft()
            self.last_began = began
        waiting = submitted or self._staged
        return waiting[0].claimed if waiting else None

    def take_back(self) -> Iterator[Attempt]:
        """Remove the attempts that have not begun."""
        self._submitted.clear()
        staged, self._staged = self._staged, []
        for attempt in chain(iter(self._take, None), staged):
            self.load -= 1
            yield attempt

    @abstractmethod
    def _wake(self) -> None:
        """Make sure that a thread or the event loop is emptying the inbox."""

    def _take(self) -> Attempt | None:
        """Pop the next waiting attempt. Any thread may call this."""
        try:
            return self._inbox.popleft()
        except IndexError:
            return None

    def _finish(self, attempt: Attempt) -> None:
        self._watchdog.forget(attempt)
        # The real callback refers back to the attempt, a cycle that only the collector could free.
        attempt.interrupt = _ignore_interruption
        self._on_finish(attempt)


def _ignore_interruption(interruption: Interruption) -> None:
    """Ignore an interruption: the watchdog may still hold an attempt that has finished."""
