"""Turns `using(key=..., cron=...).repeat(...)` into the columns of a schedule's row."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ..core.options import Options, stored
from ..core.options.validators import schedule_key
from ..core.registry import Declaration
from ..engine.schedules import rows
from ..exceptions import InvalidOption
from .enqueue import Enqueuer

if TYPE_CHECKING:
    from ..models import Schedule

_DEFAULT_TIMING = {
    "cron": "",
    "every": None,
    "timezone": "",
    "catch_up": 1,
    "overlap": False,
    "until": None,
}


def repeat(
    declaration: Declaration, options: Options, args: Sequence[object], kwargs: Mapping[str, object]
) -> "Schedule":
    try:
        columns = _columns(options)
    except InvalidOption as error:
        raise InvalidOption(f"{options.name}: {error}") from None
    payload = Enqueuer(declaration, replace(options, timing=())).prepare_repeat(args, kwargs)
    return rows.repeat(options, str(columns.pop("key")), {**columns, "payload": payload.decode()})


def _columns(options: Options) -> dict[str, object]:
    timing = {name: value for name, value in options.timing if value is not None}
    if "cron" not in timing and "every" not in timing:
        raise InvalidOption(
            'repeat() needs to know when. Call it as using(key=..., cron="0 8 * * *").repeat(), '
            "or with every=."
        )
    if options.key is None:
        raise InvalidOption(
            "repeat() needs a key, by which to find or replace the schedule. Pass one such as "
            "using(key=user.pk)."
        )
    return {
        **_DEFAULT_TIMING,
        **timing,
        "key": schedule_key(options.key),
        "about": options.about or "",
        "queue": options.queue if "queue" in options.chosen else "",
        "options": stored.dump_options(options),
    }
