"""Wakes the workflows' runs whose wake-up was lost."""

from ...engine import workflows
from ..runtime.service import Backoff, Service

_INTERVAL = 30


class WakeSweep(Service):
    def __init__(self) -> None:
        super().__init__("wake-sweep", Backoff("look for runs that have not woken", _INTERVAL))

    def run_once(self) -> float:
        return 1 if workflows.repeat_wakes() else _INTERVAL
