"""How long each part of an idle worker leaves Redis alone. Times are in seconds.

Whatever is news comes with a hint. These looks are for hints that get lost, and for trouble that
sends none.
"""

from ...core.conf import get_config

# Between a child's exchanges, the auditor's looks and a subscription's pings, at default settings.
USUAL = {"exchange": 30, "audit": 60, "ping": 30}
# Time for the exchange and then the gate to each give up on a dead connection and make a new one.
_HEAD_START = 15
# Twice the rate at which NTP may correct a clock.
_DRIFT = 1e-3


def between(looks: str) -> float:
    return get_config().idle_check or USUAL[looks]


def sleep_towards(wait: float) -> float:
    """A long sleep ends early, so that the last is short and has a fresh reading of the clock."""
    return wait if wait <= 2 * _HEAD_START else wait * (1 - _DRIFT) - _HEAD_START
