"""What each order's run is to go through. Producers, the body and the judge get it from a label."""

import random
from enum import StrEnum
from typing import NamedTuple


class Step(StrEnum):
    RESERVE = "reserve"
    REMOVED = "removed"  # by the deploy
    ADDED = "added"  # by the deploy
    UNDO = "undo"
    CLOSE = "close"
    # A run has at most one of these six.
    ELSEWHERE = "elsewhere"
    LIMITED = "limited"
    ASYNC = "async"
    FLAKY = "flaky"
    DOOMED = "doomed"
    ENQUEUING = "enqueuing"
    # These two are ordinary jobs: the one that a step enqueues, and a dependent of the run.
    FOLLOW_UP = "follow-up"
    SEQUEL = "sequel"
    # The two ends of a race.
    SHIP = "ship"
    RELEASE = "release"


OWN_JOBS = (Step.ELSEWHERE, Step.LIMITED, Step.ASYNC, Step.FLAKY)
EXTRAS = (*OWN_JOBS, Step.DOOMED, Step.ENQUEUING)


class Plan(NamedTuple):
    extra: Step | None = None
    sleep: float = 0
    # The run takes this many messages, unless one of its waits for them times out.
    messages: int = 0
    timeout: float | None = None
    # Such a run waits until its cancel comes.
    is_cancelled: bool = False
    has_sequel: bool = False

    @property
    def needs_its_producer(self):
        """Whether the run cannot end before its producer has made its last call."""
        return self.is_cancelled or (self.messages > 0 and self.timeout is None)


def plan_of(label):
    luck = random.Random(label)
    extra = luck.choice(EXTRAS) if luck.random() < 0.24 else None
    sleep = luck.uniform(0.1, 6) if luck.random() < 0.2 else 0
    if luck.random() < 0.1:
        return Plan(extra, sleep, is_cancelled=True, has_sequel=True)
    [messages] = luck.choices([0, 1, 2], [35, 50, 15])
    timeout = luck.choice([None, luck.uniform(0.2, 3)])
    return Plan(extra, sleep, messages, timeout, has_sequel=luck.random() < 0.05)
