"""Cron and interval schedules. A tick is a time to run, in milliseconds since 1970."""

import functools
import re
import zlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from itertools import count, islice, takewhile
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim
from django.utils.timezone import get_default_timezone

from ...exceptions import InvalidOption
from ..conversions import to_plain
from ..text import closest
from ..time_values import to_millis, to_positive_seconds, to_zoneinfo
from .cron import read_cron

TIMING_OPTIONS = ("cron", "every", "timezone", "catch_up", "overlap", "until")

# Intervals in code are counted from this midnight, which began a Monday.
_ORIGIN = datetime(2024, 1, 1)
_SHORTEST_INTERVAL = 0.01
_MAX_CATCH_UP = 100
# The latest tick counts as missed only once it is this old.
_ON_TIME = 60_000
# A cron schedule's ticks are counted one by one, so counting stops here.
_MAX_COUNTED = 200
_ADDRESS = re.compile(" at 0x[0-9a-f]+", re.IGNORECASE)


class Ticks(NamedTuple):
    """Some ticks of a schedule: how many, and the first and the last of them."""

    number: int
    first: int
    last: int
    is_cut: bool = False  # there are more than `number`


@dataclass(frozen=True, slots=True)
class Schedule(ABC):
    timezone: tzinfo | None
    catch_up: int
    overlap: bool
    until: int | None = field(default=None, kw_only=True)  # the latest time that a tick may have

    def ticks_after(self, moment: int) -> Iterator[int]:
        """Yields the ticks after `moment`, in strictly ascending order."""
        ticks = self._all_ticks_after(moment)
        return ticks if self.until is None else takewhile(self.until.__ge__, ticks)

    @abstractmethod
    def _all_ticks_after(self, moment: int) -> Iterator[int]: ...

    def _no_later_than_end(self, moment: int) -> int:
        return moment if self.until is None else min(moment, self.until)

    @property
    def zone(self) -> tzinfo:
        # Looked up late, since declaring a task must not need the settings.
        return self.timezone or get_default_timezone()

    @property
    def fingerprint(self) -> str:
        return f"{zlib.crc32(f'{self} {self._zone_identity()}'.encode()):x}"

    def _zone_identity(self) -> str:
        zone, addresses = _ADDRESS.subn("", str(self.zone))
        if addresses:
            # An object's address differs in each process, so its offsets identify the zone.
            seasons = (_ORIGIN.replace(month=month, tzinfo=self.zone) for month in (1, 7))
            zone += "".join(f"{moment:%z}" for moment in seasons)
        return zone

    def due(self, watermark: int, now: int) -> list[int]:
        """The ticks to fire now, out of those since the watermark, the time already covered."""
        ticks = self.latest(max(self.catch_up, 1), watermark, now)
        return [tick for tick in ticks if self.catch_up or now - tick < _ON_TIME]

    def between(self, after: int, until: int) -> Ticks | None:
        """Counts the ticks after one moment and up to another, at a cost that is bounded."""
        ticks = list(islice(takewhile(until.__ge__, self.ticks_after(after)), _MAX_COUNTED + 1))
        if len(ticks) > _MAX_COUNTED:
            return Ticks(_MAX_COUNTED, ticks[0], self.latest(1, after, until)[0], is_cut=True)
        return Ticks(len(ticks), ticks[0], ticks[-1]) if ticks else None

    def latest(self, most: int, after: int, now: int) -> list[int]:
        # Widen the window exponentially, which takes few steps however long ago `after` is.
        span, now = 1000, self._no_later_than_end(now)
        while True:
            since = max(after, now - span)
            ticks = deque(takewhile(now.__ge__, self.ticks_after(since)), most)
            if len(ticks) == most or since == after:
                return list(ticks)
            span *= 4


@dataclass(frozen=True, slots=True)
class Cron(Schedule):
    expression: str

    def _all_ticks_after(self, moment: int) -> Iterator[int]:
        # cronsim's reverse mode misses a tick in the hour that the clocks repeat.
        for local in CronSim(self.expression, datetime.fromtimestamp(moment // 1000, self.zone)):
            # In the second pass of that hour, cronsim can yield a time from the first. Skip it.
            if (tick := round(local.timestamp()) * 1000) > moment:
                moment = tick
                yield tick

    def __str__(self) -> str:
        return f"cron {self.expression}"


@dataclass(frozen=True, slots=True)
class Interval(Schedule):
    millis: int
    origin: int | None = None  # a row counts from its creation

    def _all_ticks_after(self, moment: int) -> Iterator[int]:
        origin = self.origin or round(_ORIGIN.replace(tzinfo=self.zone).timestamp() * 1000)
        return count(moment - (moment - origin) % self.millis + self.millis, self.millis)

    def _zone_identity(self) -> str:
        # A row's ticks do not depend on its zone, so a new zone must not restart its interval.
        return Schedule._zone_identity(self) if self.origin is None else ""

    def between(self, after: int, until: int) -> Ticks | None:
        first = next(self._all_ticks_after(after))
        ticks = range(first, self._no_later_than_end(until) + 1, self.millis)
        return Ticks(len(ticks), ticks[0], ticks[-1]) if ticks else None

    def __str__(self) -> str:
        return f"every {self.millis / 1000:.15g} s"


def read_schedule(given: Mapping[str, object]) -> Schedule | None:
    """Builds the schedule from a task's options, or returns None if they have none."""
    cron, every = given.get("cron"), given.get("every")
    if cron is not None and every is not None:
        raise InvalidOption("cron and every were both given. Pass one of them.")
    if cron is None and every is None:
        for option in TIMING_OPTIONS:
            if given.get(option) is not None:
                raise InvalidOption(f"{option} belongs to a schedule. Pass cron= or every= too.")
        return None
    overlap = given.get("overlap", False)
    if not isinstance(overlap, bool):
        raise InvalidOption(f"overlap must be True or False, not {overlap!r}.")
    shared = _zone(given.get("timezone")), read_catch_up(given.get("catch_up", 1)), overlap
    until = read_until(given.get("until"))
    if cron is None:
        return Interval(*shared, _interval(every), until=until)
    return Cron(*shared, read_cron(to_plain(cron)), until=until)


def check_timing(given: dict[str, object]) -> dict[str, object]:
    """Checks the timing options of `using()`, to which a later call may add `cron` or `every`."""
    is_partial = given.get("cron") is None and given.get("every") is None
    read_schedule(given | {"every": 1} if is_partial else given)
    return {name: to_plain(value) for name, value in given.items()}


def read_until(value: object) -> int | None:
    if value is not None and not isinstance(value, datetime):
        raise InvalidOption(
            f"until must be a datetime, the latest time for a tick, not {value!r:.80}."
        )
    return None if value is None else to_millis(value, "until")


def zone_name(value: object) -> str:
    """The name under which a row stores a time zone, or "" for the default zone."""
    if (zone := _zone(value)) is None:
        return ""
    if zone is UTC:
        return "UTC"
    if (named := to_zoneinfo(zone)) is None:
        raise InvalidOption(
            f'timezone {value!r} has no name to store. Pass one such as "Europe/Berlin".'
        )
    return named.key


def _interval(value: object) -> int:
    seconds = to_positive_seconds(value, "every")
    if seconds < _SHORTEST_INTERVAL:
        raise InvalidOption(f"every must be at least {_SHORTEST_INTERVAL} s, not {seconds:g}.")
    return round(seconds * 1000)


def _zone(value: object) -> tzinfo | None:
    if isinstance(value, tzinfo):
        # A pytz zone gives the offset of the 19th century to a datetime that it has not localized.
        return _complete((hasattr(value, "localize") and to_zoneinfo(value)) or value)
    # A profile without a zone has None or "".
    if value is None or not (name := str(to_plain(value)).strip()):
        return None
    try:
        return ZoneInfo(name)
    except (OSError, ValueError, ZoneInfoNotFoundError):
        if spelled := _zone_names().get(name.lower()):
            return ZoneInfo(spelled)
        example = closest(value, _zone_names().values()) or "Europe/Berlin"
        raise InvalidOption(
            f"timezone {value!r} is not known. Pass a name such as {example!r}."
        ) from None


@functools.cache
def _zone_names() -> dict[str, str]:
    """Each zone's name, by that name in lower case."""
    return {name.lower(): name for name in available_timezones()}


def _complete(zone: tzinfo) -> tzinfo:
    try:
        datetime.fromtimestamp(0, zone)
    except (NotImplementedError, TypeError, ValueError) as error:
        raise InvalidOption(
            f"timezone {zone!r} cannot convert from UTC: {error}. Give its class utcoffset() and "
            'dst(), or pass a name such as "Europe/Berlin".'
        ) from None
    return zone


def read_catch_up(value: object) -> int:
    if not isinstance(value, int) or not 0 <= value <= _MAX_CATCH_UP:
        raise InvalidOption(
            f"catch_up must be how many missed ticks to run, from 0 to {_MAX_CATCH_UP}, "
            f"not {value!r}."
        )
    return int(value)
