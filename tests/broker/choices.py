"""What the state machines choose from."""

from django_delayq import Job, KeyTaken, NotReplayable
from django_delayq.core.ids import split
from django_delayq.core.job import EventKind, Failure

# The kind of a settlement, its delay, and whether it makes a dead letter.
ENDINGS = [
    (EventKind.FAILED, None, True),
    (EventKind.FAILED, 0, False),
    (EventKind.FAILED, 2, False),
    (EventKind.SUCCEEDED, None, False),
    (EventKind.DISCARDED, None, False),
    (EventKind.POSTPONED, 1, False),
    (EventKind.DEFERRED, 1, False),
    (EventKind.RETURNED, None, False),
    (EventKind.INTERRUPTED, None, False),
    (EventKind.LOST, None, False),
    (EventKind.LOST, None, True),
]


def pick(items, number):
    return items[number % len(items)]


def error_of(kind, number):
    """An outcome for the settlement, so that dead letters fall into several groups."""
    error = pick(["ValueError", "shop.Declined"], number)
    return Failure(error, "boom").to_outcome() if kind is EventKind.FAILED else b""


def handle(job):
    return Job(*split(job.id))


def replay_or_discard(model, job, replay):
    """Does it in Redis and in the model, and returns both outcomes."""
    try:
        outcome = handle(job).replay() if replay else handle(job).discard()
    except KeyTaken:
        outcome = "key_taken"
    except NotReplayable:
        outcome = "expired"
    return outcome, model.replay(job) if replay else model.discard(job)
