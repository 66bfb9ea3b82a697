"""The table's lines, their targets, and the arithmetic that says whether one is met."""

from dataclasses import dataclass

from tests.tools.benchmarks.peers.contenders import OURS


@dataclass(frozen=True)
class Line:
    key: str
    label: str
    unit: str
    # The target is a multiple of the best peer's figure, or else a ceiling of its own, or neither.
    multiple: float | None = None
    ceiling: float | None = None
    # The line with the peers' figures, if it is another one.
    against: str | None = None

    @property
    def is_rate(self):
        """More is better only for these."""
        return self.unit == "jobs/s"

    def best_peer(self, results):
        """Its name, or None if no peer has a figure."""
        medians = {
            name: series.median()
            for name, series in results.line(self.against or self.key).items()
            if name != OURS and series.median() is not None
        }
        return (max if self.is_rate else min)(medians, key=medians.get, default=None)

    def compared(self, results):
        """Our series and the best peer's. Either may be None."""
        peers = results.line(self.against or self.key)
        return results.line(self.key).get(OURS), peers.get(self.best_peer(results))

    def ratio(self, results):
        """Our median over the best peer's, or None."""
        ours, best = self.compared(results)
        if not (ours and best) or ours.median() is None or best.median() <= 0:
            return None
        return ours.median() / best.median()

    def is_met(self, results):
        """None if there is no target, or nothing to judge it by."""
        ours, _ = self.compared(results)
        if not ours or (self.multiple is None and self.ceiling is None):
            return None
        # A timer that is early in any run misses the target, however punctual the others are.
        if ours.median() is None or min(ours.values("least"), default=0) < 0:
            return False
        if self.ceiling is not None:
            return ours.median() <= self.ceiling
        if (ratio := self.ratio(results)) is None:
            return None
        return ratio >= self.multiple if self.is_rate else ratio <= self.multiple


_ALL = [
    Line("drain", "Drain, sync, lean", "jobs/s", multiple=4),
    Line("audit-sqlite", "Drain, full audit, SQLite", "jobs/s", multiple=1, against="drain"),
    Line("audit-postgres", "Drain, full audit, PostgreSQL", "jobs/s", multiple=1, against="drain"),
    Line("batches", "Drain, 100 jobs a call, unacknowledged", "jobs/s"),
    Line("async", "Drain, async, lean", "jobs/s", multiple=3),
    Line("enqueue", "Enqueue, one at a time", "jobs/s", multiple=1),
    Line("bulk", "Bulk enqueue", "jobs/s", multiple=3),
    Line("lateness", "Timer lateness at p99", "ms", multiple=1),
    Line("bytes", "Redis per ready job", "bytes", multiple=1),
    Line("bytes-timer", "Redis per waiting timer", "bytes", multiple=1),
    Line("bytes-keyed", "Redis per keyed timer", "bytes"),
    # Flat: two bytes a timer at a million, which is less than a pointer to each would take.
    Line("memory", "Worker growth with timers", "MB", ceiling=2),
    Line("idle", "Idle Redis commands, defaults", "a minute", multiple=1),
    Line("idle-quiet", "Idle Redis commands, set to be quiet", "a minute", ceiling=10),
    Line("kill", "20 jobs done after `kill -9`", "s", ceiling=30),
]
LINES = {line.key: line for line in _ALL}
