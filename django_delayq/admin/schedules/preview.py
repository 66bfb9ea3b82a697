"""When a schedule's row runs next: as a list for its form, and as a sentence for messages."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import islice

from django.utils.translation import gettext

from ...broker import get_server, monotonic
from ...core import registry
from ...core.conditional import split_payload
from ...core.conf import DEFAULT_QUEUE, get_config
from ...core.options.schedule import Interval
from ...core.redaction.stored import UNREADABLE
from ...core.time_values import user_zone
from ...models import Schedule
from ..base import Context
from ..jobs.due_time_fields import time_with_zone

_SHOWN = 5


def next_runs(row: Schedule) -> Context | None:
    """The next ticks of a row that may have unsaved changes, or None if its timing is invalid."""
    try:
        timing, now = row.timing(), _now()
    except UNREADABLE:
        return None
    if isinstance(timing, Interval) and timing.fingerprint != row.fingerprint:
        timing = replace(timing, origin=now)
    zones = {str(zone): zone for zone in (timing.zone, user_zone())}
    ticks = islice(timing.ticks_after(now), _SHOWN)
    # Naive, or the template would convert them all to the user's zone.
    times = [
        [
            (name, datetime.fromtimestamp(tick / 1000, zone).replace(tzinfo=None))
            for name, zone in zones.items()
        ]
        for tick in ticks
    ]
    return {"zones": list(zones), "times": times, "is_paused": row.is_paused}


def fault(row: Schedule) -> str:
    """Says why the row cannot make a job, or returns "" if it can."""
    if not registry.find(row.task):
        text = gettext("It cannot run, because the task “%(task)s” is no longer declared.")
        return text % {"task": row.task}
    try:
        row.job_options()
        row.timing()
        split_payload(row.payload.encode())
    except UNREADABLE as error:
        return gettext("It cannot run: %(cause)s") % {"cause": error}
    return ""


def outlook(row: Schedule, stops: Sequence[str]) -> str:
    """Says when a saved row runs next, or why it does not. `stops` are the list's badges."""
    if row.is_paused:
        return gettext("It has no next run until it is resumed.")
    if problem := fault(row):
        return problem
    if get_config().eager:
        return gettext("In eager mode, schedules do not fire.")
    if not row.next_tick:
        return gettext("It has ended, and has no next run.")
    if stops:
        text = gettext("Its next run would be at %(time)s, but is not certain: %(causes)s.")
    elif row.next_tick <= _now():
        text = gettext("Its next run has been due since %(time)s.")
    else:
        text = gettext("Its next run is at %(time)s.")
    return text % {"time": time_with_zone(row.next_tick), "causes": ", ".join(stops)}


def _now() -> int:
    """Redis's time as this process estimates it, which works while Redis is down."""
    server = get_server()
    server.set_clock(DEFAULT_QUEUE)
    return round(server.clock(DEFAULT_QUEUE).not_before(monotonic()) * 1000)
