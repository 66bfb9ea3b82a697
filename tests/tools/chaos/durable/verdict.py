"""What each of the three trials is judged on, and what it only counts."""

from enum import StrEnum


class OrderCheck(StrEnum):
    DOUBLED = "doubled atomic steps"
    MESSAGE_LOST = "accepted messages lost"
    STRANDED = "runs stranded"
    SKIPPED = "steps missing from a run that ended"
    UNCALLED = "writes of a rolled-back start or failed step"
    WRONG_RESULT = "steps whose result or id changed"
    PHANTOM = "messages received twice, or never accepted"
    REFUSED = "messages refused without a timeout"
    SECOND_RUN = "second starts that made a second run"
    WRONG_UNDO = "cancels not undone, or undoing without one"


class OrderCount(StrEnum):
    STARTED = "workflows started"
    ATOMIC_STEPS = "atomic steps committed"
    OWN_JOBS = "steps with a job of their own"
    STUMBLES = "attempts that failed on purpose"
    FAILURES = "steps that failed for good"
    SLEEPS = "sleeps"
    ACCEPTED = "messages accepted"
    EARLY = "of those, before the run's first step"
    REPEATED = "messages with a repeated id"
    LATE = "messages refused after a timeout"
    TIMEOUTS = "timeouts"
    ROLLED_BACK = "calls rolled back"
    UNSENT = "commits whose hooks never ran"
    SECOND_STARTS = "second starts with the same key"
    CANCELS = "runs cancelled"
    UNDONE = "of those, undone by a step"
    DEPLOYED = "runs begun on old code and ended on new"


class RaceCheck(StrEnum):
    TWO_WINNERS = "races with two winners"
    NO_WINNER = "races with no winner"
    MISINFORMED = "senders told the wrong winner"


class RaceCount(StrEnum):
    RACES = "races"
    PAYMENTS = "won by the payment"
    TIMEOUTS = "won by the timeout"
    WITHIN_10 = "sends within 10 ms of the deadline"
    WITHIN_50 = "sends within 50 ms of the deadline"
    MEDIAN = "median distance from it, in microseconds"


class LoopCheck(StrEnum):
    DOUBLED = "rows changed more than once"
    MISSED = "rows not changed"
    WRONG_TOTAL = "loops that did not end with the right total"
    GROWTH = "attempts whose memory grew by over 20 MB"


class LoopCount(StrEnum):
    ONCE = "rows changed once"
    ATTEMPTS = "attempts that wrote a chunk"
    UNDONE = "chunks written and not committed"
    LONGEST = "rows in the longest attempt"
    FIRST_MEMORY = "its process's memory at the first chunk, kB"
    LAST_MEMORY = "and at the last, kB"
    PEAK_MEMORY = "most memory at any chunk, kB"


class Restart(StrEnum):
    """A fault that the first part does not have."""

    DEPLOY = "deploys of changed code"
    GRACEFUL = "workers stopped gracefully"
