"""The targets, and the arithmetic that says whether one is met."""

from collections.abc import Sequence
from dataclasses import dataclass

from tests.tools.benchmarks.peers.contenders import CONTENDERS, OURS
from tests.tools.benchmarks.peers.lines import LINES

PYTHON_PEERS = [name for name, each in CONTENDERS.items() if each.is_python and name != OURS]


def best(results, key, among=PYTHON_PEERS):
    """The name of the one with the best median in a line, or None if none has a figure."""
    medians = {
        name: median
        for name, series in results.line(key).items()
        if name in among and (median := series.median()) is not None
    }
    return (max if LINES[key].is_rate else min)(medians, key=medians.get, default=None)


@dataclass(frozen=True)
class Target:
    """Our median in a line is at least `bound` times a rival's if it is a rate, or else at most."""

    key: str
    bound: float
    # The rival is the best of these. With none, the bound is in the line's unit.
    rivals: Sequence[str] = tuple(PYTHON_PEERS)
    # The line with the rivals' figures, if it is another one.
    against: str | None = None

    @property
    def rivals_key(self):
        return self.against or self.key

    def rival(self, results):
        return best(results, self.rivals_key, self.rivals)

    def ratio(self, results):
        """Our median over the rival's, or None."""
        ours = results.line(self.key).get(OURS)
        theirs = results.line(self.rivals_key).get(self.rival(results))
        if not (ours and theirs) or ours.median() is None or theirs.median() <= 0:
            return None
        return ours.median() / theirs.median()

    def is_met(self, results):
        """None if there is nothing to judge it by."""
        if not (ours := results.line(self.key).get(OURS)):
            return None
        # A timer that is early in any run misses the target, however punctual the others are.
        if ours.median() is None or min(ours.values("least"), default=0) < 0:
            return False
        if (figure := self.ratio(results) if self.rivals else ours.median()) is None:
            return None
        return figure >= self.bound if LINES[self.key].is_rate else figure <= self.bound


TARGETS = [
    Target("default", 1.5, against="drain"),
    Target("default", 5),
    Target("checkout", 1, ["tasksdb"]),
    Target("default-enqueue", 1, ["tasksdb"]),
    Target("lateness", 1, ["celery"]),
    Target("records", 850, []),
    Target("idle-200", 20, [OURS], against="idle"),
    Target("drain", 5),
    Target("async", 2),
    Target("limits", 1 / 3, [OURS], against="drain"),
    Target("steady", 1.25, ["dramatiq"]),
    Target("steady-10", 1.25, [OURS], against="steady"),
    # No worse than the first release. Huey sends one LPUSH, which is not safe to resend.
    Target("enqueue", 0.75, ["huey"]),
]
