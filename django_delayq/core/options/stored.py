"""The options of `using()` that a schedule's row keeps as JSON, for the job of each tick."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ...exceptions import InvalidOption
from ..text import suggest
from ..time_values import When, to_positive_seconds
from . import Options
from .retry import dump_retry, load_retry
from .validators import VALIDATORS

# Each option's attribute of `Options`, and the conversions of that to JSON and back.
_STORED: dict[str, tuple[str, Callable[[Any], object], Callable[[Any], object]]] = {
    "priority": ("priority", int, VALIDATORS["priority"]),
    "group": ("group", str, VALIDATORS["group"]),
    "timeout": ("timeout", float, VALIDATORS["timeout"]),
    "delay": ("when", lambda when: when.delay, lambda value: When.of(value or 0, None)),
    "expires": (
        "expires",
        lambda when: when.delay,
        lambda value: value and When(to_positive_seconds(value, "expires")),
    ),
    "retry": ("retry", dump_retry, lambda value: _load_retry(value)),
    "on_dead": ("on_dead", str, lambda value: _load_handler(value)),
}
_NOT_FOR_SCHEDULES = {
    "after": "every tick would wait for the same jobs",
    "condition": "every tick would wait for the same jobs",
    "max_wait": "ticks do not replace each other",
}


def dump_options(options: Options) -> dict[str, Any]:
    """The options that `using()` chose. Raises InvalidOption for one that suits only one job."""
    for name in options.chosen & _NOT_FOR_SCHEDULES.keys():
        option = "when" if name == "condition" else name
        raise InvalidOption(f"a schedule cannot have {option}: {_NOT_FOR_SCHEDULES[name]}.")
    if options.when.at_millis is not None:
        raise InvalidOption("a schedule cannot have at, since its ticks say when. Use delay=.")
    if options.expires and options.expires.at_millis is not None:
        raise InvalidOption(
            "a schedule's expires must be a duration, which counts from each tick. "
            "To end the schedule at a moment, use until=."
        )
    return {
        name: None if (value := getattr(options, attribute)) is None else dump(value)
        for name, (attribute, dump, _) in _STORED.items()
        if attribute in options.chosen
    }


def load_options(task: Options, stored: object) -> Options:
    """Applies stored options to a task's own. Raises InvalidOption for one that cannot work."""
    if not isinstance(stored, Mapping):
        raise InvalidOption(
            f'options must be a dict such as {{"priority": 5}}, not {stored!r:.80}.'
        )
    values: dict[str, Any] = {}
    for name, value in stored.items():
        if name not in _STORED:
            raise InvalidOption(f"options cannot have {name!r:.80}. {suggest(name, _STORED)}")
        attribute, _, load = _STORED[name]
        values[attribute] = load(value)
    return replace(task, **values, chosen=frozenset(values))


def _load_retry(value: object) -> object:
    if not isinstance(value, list):
        return VALIDATORS["retry"](value)
    try:
        return load_retry(value)
    except (TypeError, ValueError):
        raise InvalidOption(f"retry must be a count (0 for none), not {value!r:.80}.") from None


def _load_handler(value: object) -> str | None:
    if value is None:
        return None
    queue, _, name = str(value).rpartition(":")
    if not queue:
        raise InvalidOption(f'on_dead must be "<queue>:<task>", not {value!r:.80}.')
    return f"{VALIDATORS['queue'](queue)}:{VALIDATORS['name'](name)}"
