"""Rate limits, as tasks and queues declare them."""

import re
from typing import NamedTuple

from ..exceptions import InvalidOption

_RATE = re.compile(r"(\d{1,9})/(\d{0,6})([smhd])", re.ASCII)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 24 * 3600}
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
        match = _RATE.fullmatch(value) if isinstance(value, str) else None
        rate = match and cls(int(match[1]), int(match[2] or 1) * _SECONDS[match[3]])
        if not rate or not rate.starts or not rate.seconds:
            raise InvalidOption(
                f'{name} must be like "10/s", "5/10s", "100/m", "1000/h" or "50/d", not {value!r}.'
            )
        if rate.starts > _MAX_STARTS:
            raise InvalidOption(
                f"{name} can count at most {_MAX_STARTS:,} starts, not {rate.starts:,}. "
                "Write it for a shorter period."
            )
        return rate
