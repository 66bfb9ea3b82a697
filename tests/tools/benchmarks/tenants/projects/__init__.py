"""The two measured projects, each in a folder that only its own processes import.

Both have a module `tasks` with the same functions for schedules, and a schedule for each customer.
"""

import os
import struct
import time
from datetime import UTC, datetime
from functools import cache
from itertools import product
from zoneinfo import ZoneInfo

from tests.tools.benchmarks.peers.contenders import setup

STARTS = "starts"
START = struct.Struct("qqd")  # the customer, the job's place among the customer's, and the time

# All are whole hours from UTC, so that a schedule's minute is the same everywhere.
_ZONES = [
    *("America/Los_Angeles", "America/Denver", "America/Chicago", "America/New_York"),
    *("America/Sao_Paulo", "Europe/London", "Europe/Berlin", "Europe/Athens", "Africa/Nairobi"),
    *("Asia/Dubai", "Asia/Shanghai", "Asia/Tokyo", "Australia/Sydney", "Pacific/Auckland"),
]
_WEEKDAYS = ["*", "1-5", "1"]


def note_start(customer, place=0):
    os.write(_starts(), START.pack(customer, place, time.time()))


def quiet_timings():
    """About 1,000 pairs of a cron expression and a zone, of which none ticks for 45 minutes."""
    minute = (datetime.now(UTC).minute + 50) % 60
    return [
        (f"{minute} {hour} * * {weekdays}", zone)
        for hour, weekdays, zone in product(range(24), _WEEKDAYS, _ZONES)
    ]


def timings_at(tick):
    """For each zone, the daily cron expression that ticks at this second."""
    moments = {zone: datetime.fromtimestamp(tick, ZoneInfo(zone)) for zone in _ZONES}
    return [(f"{local.minute} {local.hour} * * *", zone) for zone, local in moments.items()]


@cache
def _starts():
    return os.open(f"{setup()['folder']}/{STARTS}", os.O_WRONLY | os.O_APPEND)
