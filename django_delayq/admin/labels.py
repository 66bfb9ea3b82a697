"""The names of states and events in the user's language."""

from django.utils.translation import pgettext_lazy

from ..jobs import EventKind, State

_LABELS = {
    State.PENDING: pgettext_lazy("job", "Pending"),
    State.SCHEDULED: pgettext_lazy("job", "Scheduled"),
    State.WAITING: pgettext_lazy("job", "Waiting"),
    State.READY: pgettext_lazy("job", "Ready"),
    State.RUNNING: pgettext_lazy("job", "Running"),
    State.SUCCEEDED: pgettext_lazy("job", "Succeeded"),
    State.DEAD: pgettext_lazy("job", "Dead"),
    State.DISCARDED: pgettext_lazy("job", "Discarded"),
    State.CANCELLED: pgettext_lazy("job", "Cancelled"),
    State.EXPIRED: pgettext_lazy("job", "Expired"),
    EventKind.ENQUEUED: pgettext_lazy("job", "Enqueued"),
    EventKind.RESCHEDULED: pgettext_lazy("job", "Rescheduled"),
    EventKind.STARTED: pgettext_lazy("job", "Started"),
    EventKind.FAILED: pgettext_lazy("job", "Failed"),
    EventKind.POSTPONED: pgettext_lazy("job", "Postponed by the task"),
    EventKind.LOST: pgettext_lazy("job", "Lost with its process"),
    EventKind.INTERRUPTED: pgettext_lazy("job", "Interrupted"),
    EventKind.RETURNED: pgettext_lazy("job", "Returned unstarted"),
    EventKind.DEFERRED: pgettext_lazy("job", "Unknown to the worker"),
    EventKind.REPLAYED: pgettext_lazy("job", "Replayed"),
    EventKind.UNBLOCKED: pgettext_lazy("job", "Prerequisites succeeded"),
    EventKind.RESTORED: pgettext_lazy("job", "Restored from its record"),
}
_BY_VALUE = {str(value): text for value, text in _LABELS.items()}


def label(state_or_kind: str) -> str:
    return str(_BY_VALUE.get(state_or_kind, state_or_kind))
