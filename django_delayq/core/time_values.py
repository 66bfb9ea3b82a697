"""Converts between users' durations and datetimes and the milliseconds that Redis stores."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from numbers import Real
from zoneinfo import ZoneInfo

from django.conf import settings
from django.utils import dateformat, timezone
from django.utils.dateparse import parse_duration

from ..exceptions import InvalidOption

Duration = timedelta | float | str

# The seconds in each unit. There is no month or year, since their lengths vary.
_UNITS = {
    name: seconds
    for names, seconds in [
        ("ms msec msecs millisecond milliseconds", Decimal("0.001")),
        ("s sec secs second seconds", Decimal(1)),
        ("m min mins minute minutes", Decimal(60)),
        ("h hr hrs hour hours", Decimal(3600)),
        ("d day days", Decimal(86_400)),
        ("w week weeks", Decimal(604_800)),
    ]
    for name in names.split()
}
NUMBER = r"(?:[0-9]{1,12}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})"
_AMOUNT = rf"({NUMBER})\s*([A-Za-z]++)(?:,?\s*)"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
# These limits keep a due time well within the range of `datetime`.
_MAX_SECONDS = timedelta(days=365_000).total_seconds()
_MAX_YEAR = 9000
_YEAR_9999 = 253_370_764_800_000


def parse_seconds(text: str) -> Decimal | None:
    """The seconds in a text such as "90s", "1h 30m" or "2 days", or None if it is no such text."""
    amounts = re.findall(_AMOUNT, text) if re.fullmatch(f"(?:{_AMOUNT})+", text) else []
    # "M" is a minute to some and a month to others.
    if not amounts or any(unit == "M" or unit.lower() not in _UNITS for _, unit in amounts):
        return None
    return sum((Decimal(count) * _UNITS[unit.lower()] for count, unit in amounts), Decimal())


def _parse_duration(text: str) -> Decimal | timedelta | None:
    if re.fullmatch(rf"[-+]?{NUMBER}(?:e[-+]?[0-9]{{1,3}})?", text):
        return Decimal(text)
    # Django also reads "1:30", which may be meant as hours or as minutes.
    if re.fullmatch(r"P.*[DHMS]|.*:.*:.*", text):
        with suppress(OverflowError):
            return parse_duration(text)
    return parse_seconds(text)


def to_seconds(value: object, name: str) -> float:
    """Converts a duration to seconds. `name` is the option's name, for error messages."""
    if isinstance(value, str) and (parsed := _parse_duration(value.strip())) is not None:
        value = parsed
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float | Real | Decimal):
        hint = " For a moment, use at=." if isinstance(value, datetime) else ""
        raise InvalidOption(
            f'{name} must be a timedelta, a number of seconds or a text such as "5 min", '
            f"not {value!r}.{hint}"
        )
    try:
        seconds = float(value)
    except (OverflowError, ValueError):
        seconds = math.nan
    if not abs(seconds) <= _MAX_SECONDS:
        raise InvalidOption(f"{name} must be a finite time of under 1,000 years, not {seconds} s.")
    return seconds


def to_positive_seconds(value: object, name: str, *, zero: bool = False) -> float:
    seconds = to_seconds(value, name)
    if seconds < 0 or (seconds == 0 and not zero):
        raise InvalidOption(
            f"{name} must be {'0 or more' if zero else 'more than 0'} seconds, not {seconds:g}."
        )
    return seconds


def to_millis(moment: object, name: str) -> int:
    """Milliseconds since 1970, rounded up so that nothing becomes due early."""
    if not isinstance(moment, datetime):
        raise InvalidOption(
            f"{name} must be a datetime, not {moment!r}. For a duration, use delay=."
        )
    if timezone.is_naive(moment):
        if settings.USE_TZ:
            raise InvalidOption(
                f"{name} is a naive datetime ({moment}) while USE_TZ is on. "
                "Start from timezone.now(), or use timezone.make_aware()."
            )
        moment = timezone.make_aware(moment, timezone.get_default_timezone())
    if moment.year > _MAX_YEAR:
        raise InvalidOption(f"{name} must not be after the year {_MAX_YEAR}, but is {moment}.")
    return -((_EPOCH - moment) // _MILLISECOND)


def from_millis(millis: int) -> datetime:
    """The moment as Django would give it: in UTC under USE_TZ, else naive in TIME_ZONE."""
    moment = _EPOCH + millis * _MILLISECOND
    if settings.USE_TZ:
        return moment
    return timezone.make_naive(moment, timezone.get_default_timezone())


def user_zone() -> tzinfo:
    """The zone in which the pages show times, and read them."""
    return timezone.get_current_timezone() if settings.USE_TZ else timezone.get_default_timezone()


def to_local(moment: datetime) -> datetime:
    """Converts to the current time zone for display. A naive datetime is local already."""
    return timezone.localtime(moment) if timezone.is_aware(moment) else moment


def format_time(time: datetime | int, *, with_zone: bool = False, with_millis: bool = False) -> str:
    """Formats a moment or a millisecond in the current time zone, as "2027-03-01 09:30:00"."""
    if not isinstance(time, datetime):
        # A malformed job may hold any number.
        time = from_millis(min(max(int(time), 0), _YEAR_9999))
    local = to_local(time)
    if with_millis:
        return local.isoformat(" ", "milliseconds")
    return dateformat.format(local, "Y-m-d H:i:s T" if with_zone else "Y-m-d H:i:s").rstrip()


def to_zoneinfo(zone: tzinfo) -> ZoneInfo | None:
    """The `ZoneInfo` for a zone of pytz, its deprecation shim or dateutil, if it has a name."""
    if hasattr(zone, "unwrap_shim"):
        # The shim warns of any use of pytz's attributes.
        zone = zone.unwrap_shim()
    if isinstance(zone, ZoneInfo):
        return zone if zone.key else None
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    # dateutil 2 knows only the path of the zone's file.
    name = name or str(getattr(zone, "_filename", "")).rpartition("zoneinfo/")[2]
    try:
        return ZoneInfo(name) if name else None
    except (LookupError, OSError, TypeError, ValueError):
        return None


@dataclass(frozen=True, slots=True)
class When:
    """A due time. A delay stays relative until Redis adds it to its own clock."""

    delay: float = 0
    at_millis: int | None = None
    is_fixed: bool = False  # keep `at_millis` even if it has passed when Redis receives it

    @property
    def is_now(self) -> bool:
        return self.at_millis is None and not self.delay

    def fixed(self, now: float) -> "When":
        """Makes a future time absolute, for a call at `now` seconds that may reach Redis late."""
        due = math.ceil((now + self.delay) * 1000) if self.at_millis is None else self.at_millis
        return self if self.is_now or due <= now * 1000 else When(at_millis=due, is_fixed=True)

    @classmethod
    def of(cls, delay: object, at: object) -> "When":
        if delay is not None and at is not None:
            raise InvalidOption("delay and at were both given. Pass one of them.")
        if at is not None:
            return cls(at_millis=max(0, to_millis(at, "at")))
        if delay is None:
            raise InvalidOption("no time was given. Pass delay= or at=.")
        return cls(delay=max(0, to_seconds(delay, "delay")))
