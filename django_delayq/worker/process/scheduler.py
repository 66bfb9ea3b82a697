"""Fires the ticks of a queue's periodic tasks, by Redis's clock."""

import math

from ...core import registry
from ...engine.schedules.in_code import Ticker
from ...exceptions import BrokerError
from ..runtime import wakeups
from ..runtime.config import WorkerConfig
from ..runtime.logs import logger
from ..runtime.service import Backoff

# If Redis's clock goes back by more than this many seconds, the next tick is recomputed.
_SET_BACK = 1


class Scheduler:
    """One queue's schedules. `due` is when they next need an exchange, by time.monotonic()."""

    def __init__(self, queue: str, config: WorkerConfig) -> None:
        self._tickers = list(map(Ticker, registry.periodic(queue))) if config.ticks_until else []
        self._until = config.ticks_until
        self._backoff = Backoff(f"fire the schedules of {queue}")
        self._next_tick = self._last_check = 0.0
        self.due = 0.0 if self._tickers else math.inf

    def fire_due(self, redis_now: float, now: float) -> bool:
        """Fire the due ticks, after each exchange. Returns whether a job may have been enqueued."""
        if not self._tickers:
            return False
        if redis_now < self._last_check - _SET_BACK:
            self.resume()
        fired, self._last_check = False, redis_now
        if redis_now >= self._next_tick:
            try:
                fired = self._fire(int(min(redis_now, self._until) * 1000))
                self._next_tick = min(ticker.next_tick for ticker in self._tickers) / 1000
                self._backoff.reset()
            except BrokerError as error:
                # A full Redis refuses ticks, and must still be drained.
                self._next_tick = redis_now + self._backoff.failed(error)
        self.due = now + wakeups.sleep_towards(self._next_tick - redis_now)
        if self._next_tick > self._until:
            self.close()
        return fired

    def suspend(self) -> None:
        self.due = math.inf

    def resume(self) -> None:
        """Ask Redis afresh how far each schedule has come."""
        for ticker in self._tickers:
            ticker.next_tick = self._next_tick = self.due = 0

    def close(self) -> None:
        self._tickers, self.due = [], math.inf

    def _fire(self, now: int) -> bool:
        any_fired = False
        for ticker in self._tickers:
            if ticker.next_tick <= now:
                ticks, skipped = ticker.fire(now)
                any_fired |= ticks > skipped
                if skipped:
                    logger.info("%s: skipped a tick, since its last run is not over", ticker.name)
        return any_fired
