"""What a run is judged on, and what it only counts."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import StrEnum

from tests.tools.chaos.stories import Story


class Check(StrEnum):
    LOST = "committed jobs lost"
    ROLLED_BACK = "rolled-back jobs run"
    EARLY = "early starts"
    AFTER_CANCEL = "jobs started after an applied cancel"
    IGNORED = "starts despite a change committed before due"
    DOUBLED = "doubled atomic effects or jobs"
    MISSING = "missing atomic effects"
    RAISED = "calls that raised with PostgreSQL up"
    STRANDED = "dependents stranded, or wrongly ended"
    PREMATURE = "dependents started before a prerequisite"
    WRONG_RESULTS = "dependents given wrong results"
    HANDLER_LOST = "on_dead handlers lost"
    HANDLER_DOUBLED = "on_dead handlers doubled, or without a death"
    OVERLAP = "overlaps within a group"
    OVER_RATE = "starts over the rate"
    OVER_GROUP_RATE = "starts over a group's rate"
    DURING_HOLD = "starts during a group's hold"
    OUT_OF_ORDER = "jobs out of order"
    AFTER_EXPIRY = "jobs started after their expiry"
    WHILE_PAUSED = "starts in a paused queue"
    DOUBLE_TICK = "ticks fired twice"
    TICK_MISSING = "ticks missing"
    TICK_AFTER_CHANGE = "ticks fired after a cancel, pause or change"
    TICK_ROLLED_BACK = "ticks fired from a rolled-back call"
    RUNS_OVERLAP = "overlapping runs of a schedule"
    NO_TICKS = "schedules that stopped"
    LEFT = "jobs, chores, groups and locks left in Redis"
    COPY_SERVED = "copies that were not refused, or ran a job"


class Count(StrEnum):
    ACCEPTED = "jobs accepted"
    FOLLOW_UPS = "follow-up jobs"
    EFFECTS = "atomic effects"
    ROLLED_BACK = "jobs rolled back"
    CANCELS = "cancels"
    MOVES = "moves"
    UNSENT = "commits whose hooks never ran"
    DEPENDENTS = "dependents run"
    FORSAKEN = "dependents of a cancelled job, not run"
    HANDLERS = "on_dead handlers run"
    AFTER_FAILURE = "dependents run after a failure"
    EXCLUSIVE = "starts within a group"
    PACED = "starts under the rate limit"
    AT_RATE = "of those, with the rate used up"
    GROUP_PACED = "starts under a group's rate"
    AT_GROUP_RATE = "of those, with the group's rate used up"
    HOLDS = "holds on groups"
    ORDERED = "ordered jobs run"
    ORDERED_AGAIN = "of those, with more than one attempt"
    ORDERED_RERUNS = "starts before an earlier job's rerun in a loss"
    EXPIRED = "expiring jobs not run"
    TICKS = "ticks run"
    ROWS = "schedules in rows"
    ROW_CHANGES = "committed changes to them"
    ROW_TICKS = "their ticks run"
    SKIPPED = "their ticks skipped beside a run"
    PAUSES = "pauses"
    RERUNS = "plain reruns"
    UNSAVED = "jobs lost, enqueued with PostgreSQL down"
    UNKNOWN = "calls that named such a job and raised"
    RAISED = "calls that raised with PostgreSQL down"
    LIMITS_LAPSED = "limits lapsed in a loss with PostgreSQL down"
    DEAD = "dead letters"


@dataclass
class Verdict:
    # Each offender is a job's story, or a line of text.
    offenders: dict[Check, list[Story | str]] = field(default_factory=lambda: defaultdict(list))
    counts: Counter[Count] = field(default_factory=Counter)

    @property
    def failed(self):
        return {check for check, offenders in self.offenders.items() if offenders}
