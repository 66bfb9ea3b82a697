"""Rate limits, as tasks and queues declare them."""

import re
from fractions import Fraction
from typing import NamedTuple

from ..exceptions import InvalidOption
from .time_values import NUMBER, parse_seconds

_RATE = re.compile(rf"({NUMBER})\s*(?:/|\sper\s)\s*(.+)", re.IGNORECASE)
_THOUSANDS_SEPARATOR = re.compile(r"(?<=[0-9])(?<!^0)[,_](?=[0-9]{3}(?![0-9]))")
# "10.000" is ten to some and ten thousand to others.
_DOT_AS_SEPARATOR = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}")
_MAX_SECONDS = 10**11
# Redis remembers each start for as long as the period lasts.
_MAX_STARTS = 1_000_000


class Rate(NamedTuple):
    """A rate limit: at most `starts` job starts in any window of `seconds`."""

    starts: int
    seconds: int

    @classmethod
    def parse(cls, value: object, name: str = "rate_limit") -> "Rate | None":
        if value is None:
            return None
        rate = cls._from_text(value.strip()) if isinstance(value, str) else None
        if not rate or not rate.starts or not 0 < rate.seconds < _MAX_SECONDS:
            raise InvalidOption(
                f'{name} must be like "10/s", "5/10s", "100/m", "1000/h" or "50/d", not {value!r}.'
            )
        if rate.starts > _MAX_STARTS:
            raise InvalidOption(
                f"{name} can count at most {_MAX_STARTS:,} starts, not {rate.starts:,}. "
                "Write it for a shorter period."
            )
        return rate

    @classmethod
    def _from_text(cls, text: str) -> "Rate | None":
        match = _RATE.fullmatch(_THOUSANDS_SEPARATOR.sub("", text))
        seconds = match and parse_seconds(f"1{match[2]}" if match[2].isalpha() else match[2])
        # A window is whole seconds, and a longer one would allow a burst that was not asked for.
        if not match or not seconds or seconds % 1 or _DOT_AS_SEPARATOR.fullmatch(match[1]):
            return None
        starts = Fraction(match[1])
        if starts.denominator == 1:
            return cls(int(starts), int(seconds))
        interval = int(seconds) / starts
        return cls(1, int(interval)) if interval.denominator == 1 else None
