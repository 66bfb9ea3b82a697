"""Reads a cron expression, and refuses one that would not do what it seems to say."""

import re
from datetime import datetime
from typing import NamedTuple

from cronsim import CronSim, CronSimError

from ...exceptions import InvalidOption
from ..text import suggest

MAX_CRON_LENGTH = 500  # in a row

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_TERM = re.compile(r"(\*|\w+)(?:-(\w+))?(?:/(\d+))?", re.ASCII)


class _Field(NamedTuple):
    label: str
    cycle: range
    last: int  # the highest value that may be written: Sunday is both 0 and 7
    names: str = ""

    def number(self, text: str) -> int | None:
        names = dict(zip(self.names.split(), self.cycle, strict=False))
        number = int(text) if text.isdigit() else names.get(text.lower(), -1)
        return number if self.cycle.start <= number <= self.last else None


_FIELDS = (
    _Field("minute", range(60), 59),
    _Field("hour", range(24), 23),
    _Field("day of month", range(1, 32), 31),
    _Field("month", range(1, 13), 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    _Field("day of week", range(7), 7, "sun mon tue wed thu fri sat"),
)


def read_cron(value: object) -> str:
    """The expression in the five fields that cronsim reads."""
    texts = value.split() if isinstance(value, str) else []
    if len(texts) == 1 and texts[0].startswith("@"):
        if texts[0].lower() not in _NICKNAMES:
            raise InvalidOption(f"cron cannot be {value!r}. {suggest(value, _NICKNAMES)}")
        return _NICKNAMES[texts[0].lower()]
    if len(texts) != len(_FIELDS):
        raise InvalidOption(
            "cron must have five fields (minute, hour, day of month, month, day of week), as in "
            f'"30 2 * * *", or be "@daily" or the like, not {value!r}.'
        )
    try:
        expression = " ".join(
            ",".join(_read_term(term, field) for term in text.split(","))
            for text, field in zip(texts, _FIELDS, strict=True)
        )
        next(CronSim(expression, datetime(2024, 1, 1)))
    except CronSimError as error:
        raise InvalidOption(f"cron {value!r} is not valid: {str(error).lower()}.") from None
    except InvalidOption as error:
        raise InvalidOption(f"cron {value!r} is not valid: {error}") from None
    except StopIteration:
        raise InvalidOption(f"cron {value!r} would never fire: no date matches it.") from None
    return expression


def _read_term(term: str, field: _Field) -> str:
    """Checks a term's step, and lists the values of a range that wraps, such as "fri-mon"."""
    if not (match := _TERM.fullmatch(term)):
        return term
    start, end, step = match[1], match[2], int(match[3] or 1)
    first = field.cycle.start if start == "*" and not end else field.number(start)
    last = field.number(end) if end else field.last
    if start.upper() in ("L", "LW") and match[3]:
        raise InvalidOption(f"{start!r} is one day of the month, so it takes no step.")
    if first is None or last is None or not step:
        return term
    wraps = first > last
    values = [*range(first, field.cycle.stop if wraps else last + 1)]
    values += range(field.cycle.start, last + 1) if wraps else ()
    # A step of a whole cycle, as in "*/60", comes round to the same value, and so is kept to.
    if step >= len(values) and step not in (1, len(field.cycle)):
        raise InvalidOption(
            f"a step cannot pass the end of its range, so the {field.label} {term!r} would mean "
            f"only {first}. List the values, or pass an interval as every=."
        )
    return ",".join(map(str, values[::step])) if wraps else term
