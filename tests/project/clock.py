"""A wall clock that is wrong, for a process that a test starts and for its children."""

import time
from datetime import timedelta

from django.utils import timezone

# Seconds to add; negative for a slow clock. The journal's times are then off by as much.
SKEW_VARIABLE = "DELAYQ_TEST_CLOCK_SKEW"


def skew(seconds):
    true_time, true_time_ns, true_now = time.time, time.time_ns, timezone.now
    time.time = lambda: true_time() + seconds
    time.time_ns = lambda: true_time_ns() + round(seconds * 1e9)
    # datetime reads the system's clock without going through the time module.
    timezone.now = lambda: true_now() + timedelta(seconds=seconds)
