"""States, events and lengths of time in the user's language."""

import re
from itertools import pairwise

from django.utils.formats import number_format
from django.utils.translation import gettext_lazy, pgettext_lazy

from .job import EventKind, State
from .journal import EntryState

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
    EventKind.SUSPENDED: pgettext_lazy("job", "Began to wait"),
    EventKind.LOST: pgettext_lazy("job", "Lost with its process"),
    EventKind.INTERRUPTED: pgettext_lazy("job", "Interrupted"),
    EventKind.RETURNED: pgettext_lazy("job", "Returned unstarted"),
    EventKind.DEFERRED: pgettext_lazy("job", "Unknown to the worker"),
    EventKind.REPLAYED: pgettext_lazy("job", "Replayed"),
    EventKind.UNBLOCKED: pgettext_lazy("job", "Stopped waiting"),
    EventKind.RESTORED: pgettext_lazy("job", "Restored from its record"),
    "forgotten": pgettext_lazy("job", "Forgotten"),
    "woken": pgettext_lazy("job", "Woken"),
}
_ENTRY_LABELS = {
    EntryState.PENDING.value: pgettext_lazy("job", "Waiting"),
    EntryState.CANCELLING.value: pgettext_lazy("job", "Being cancelled"),
    EntryState.DONE.value: pgettext_lazy("job", "Done"),
    EntryState.TIMED_OUT.value: pgettext_lazy("job", "Timed out"),
    EntryState.FAILED.value: pgettext_lazy("job", "Failed"),
    EntryState.FATAL.value: pgettext_lazy("job", "Failed the run"),
    EntryState.CANCELLED.value: pgettext_lazy("job", "Cancelled"),
    "unfinished": pgettext_lazy("job", "Unfinished"),
}
_BY_VALUE = {str(value): text for value, text in _LABELS.items()}
# The units of time, keyed by their length in milliseconds.
_UNITS = {
    86_400_000: gettext_lazy("%(n)s d"),
    3_600_000: gettext_lazy("%(n)s h"),
    60_000: gettext_lazy("%(n)s min"),
    1000: gettext_lazy("%(n)s s"),
    1: gettext_lazy("%(n)s ms"),
}


def label(state_or_kind: str) -> str:
    return str(_BY_VALUE.get(state_or_kind, state_or_kind))


def entry_label(state: str) -> str:
    """The state of a run's step or wait."""
    return str(_ENTRY_LABELS.get(state, state))


def whole_number(value: float) -> str:
    return number_format(round(value), force_grouping=True)


def short_key(key: str) -> str:
    """A key for a table's cell. A UUID is cut short, since its start is enough to know it by."""
    return (
        f"{key[:8]}…" if re.fullmatch(r"(?i)[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8}", key) else key
    )


def span(seconds: float) -> str:
    """Formats a duration to two or three digits: 1.5 ms, 12 s, 3 min 36 s, 29 min."""
    millis = seconds * 1000
    for size, finer in pairwise(_UNITS):
        whole, rest = divmod(round(millis / finer), size // finer)
        if whole >= 10:
            return _in_units(round(millis / size), size)
        if whole and size == 1000:
            return _in_units(round(millis / size, 1), size)
        if whole:
            return _in_units(whole, size) + (f" {_in_units(rest, finer)}" if rest else "")
    return _in_units(round(millis, 1 if millis < 10 else None), 1)


def exact_span(millis: int) -> str:
    size = next(size for size in _UNITS if millis % size == 0)
    return _in_units(millis // size, size)


def _in_units(amount: float, size: int) -> str:
    return _UNITS[size] % {"n": number_format(int(amount) if amount == int(amount) else amount)}
