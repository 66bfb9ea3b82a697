"""Enqueues the `on_dead` handlers of the jobs that died on a worker of the first release."""

import math
from collections.abc import Sequence

from ...broker import Dependencies, get_server
from ...core import handlers, registry
from ..runtime.service import Backoff, Service

_INTERVAL = 60


class DeathSweep(Service):
    def __init__(self, queues: Sequence[str]) -> None:
        super().__init__("death-sweep", Backoff("look for unhandled dead letters", _INTERVAL))
        self._queues = queues

    def run_once(self) -> float:
        for queue in self._queues:
            Dependencies(get_server(), queue).sweep_deaths(handlers.for_death)
        # A project that declares no handler is spared the commands, which a metered Redis bills.
        has_handlers = any(found.options.on_dead for found in registry.declarations())
        return _INTERVAL if has_handlers else math.inf
