"""Tells Redis, with each claim, the rate and concurrency limits that the code declares."""

from collections.abc import Iterator

from ..broker import Limits, describe_limits
from ..core import registry
from ..core.conf import get_config


class QueueLimits:
    """A callable that returns a queue's rate and concurrency limits, as the scripts read them."""

    def __init__(self, queue: str) -> None:
        self._queue = queue
        self._generation = -1
        self._text = ""
        self._ordered_names: list[str] = []

    def __call__(self) -> str:
        # A task can be declared at any time, by a module that another task imports.
        if self._generation != registry.generation:
            self._generation = registry.generation
            self._ordered_names = [
                name
                for declaration in registry.listed()
                if declaration.options.ordered
                for name in declaration.options.names_by_queue().get(self._queue, ())
            ]
            self._text = "".join(self._lines())
        return self._text

    def ordered_names(self) -> list[str]:
        """The names under which the queue's ordered tasks store their jobs."""
        self()
        return self._ordered_names

    def _lines(self) -> Iterator[str]:
        if rate := get_config().queues.get(self._queue):
            yield describe_limits(Limits(rate))
        # Include every queue's tasks: a job may have been sent anywhere before its task had limits.
        for declaration in registry.listed():
            options = declaration.options
            if options.is_limited:
                rates = options.rate_limit, options.group_rate_limit
                is_ordered = any(name in self._ordered_names for name in options.names)
                limits = Limits(*rates, options.concurrency or 0, is_ordered)
                yield describe_limits(limits, options.names)
