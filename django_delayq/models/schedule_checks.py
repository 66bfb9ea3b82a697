"""Checks a schedule's columns as `repeat()` checks its arguments, and normalizes their values."""

import functools
from collections.abc import Callable, Collection, Iterator
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from ..core import codec, handlers, registry
from ..core.options import related_object, schedule, stored, validators
from ..core.options.cron import MAX_CRON_LENGTH
from ..core.text import describe_parameters, suggest
from ..core.time_values import from_millis, to_positive_seconds
from ..exceptions import DelayQError, InvalidOption
from .fields import task_name

if TYPE_CHECKING:
    from .schedules import Schedule

CALL_FIELDS = frozenset({"task", "payload", "options", "queue"})


def check(row: "Schedule", changed: Collection[str] = CALL_FIELDS) -> None:
    """Raise the first error, with the task's name."""
    # A schedule can be paused whatever is wrong with it.
    if row.is_paused and set(changed) <= {"is_paused"}:
        return
    try:
        for _, each in _checks(row, changed):
            each(row)
    except (InvalidOption, TypeError) as error:
        raise type(error)(f"{task_name(row.task)}: {error}") from None


def errors_by_field(row: "Schedule") -> dict[str, str]:
    errors = {}
    for name, each in _checks(row, CALL_FIELDS):
        try:
            each(row)
        except (DelayQError, TypeError) as error:
            errors[name] = str(error)
            # The later checks need the task.
            if name == "task":
                break
    return errors


def normalized(name: str, value: object) -> object:
    """One column's value as it is stored. An expression is left for the database to work out."""
    is_plain = name in _READERS and not hasattr(value, "resolve_expression")
    return _READERS[name](value) if is_plain else value


def declaration_of(row: "Schedule") -> registry.Declaration:
    name = task_name(row.task).strip()
    if declaration := registry.find(name):
        return declaration
    raise InvalidOption(f"no such task is declared. {suggest(name, registry.names())}")


@functools.lru_cache(4096)
def read_timing(
    cron: str,
    every: timedelta | None,
    timezone: str,
    catch_up: int,
    overlap: bool,
    until: datetime | None,
) -> schedule.Schedule:
    """Build the timing from a row's columns. Cached, since many rows share one timing."""
    if not cron and every is None:
        raise InvalidOption("a schedule needs cron or every.")
    given = {"cron": cron or None, "every": every, "timezone": timezone or None, "until": until}
    timing = schedule.read_schedule(given | {"catch_up": catch_up, "overlap": overlap})
    assert timing is not None
    return timing


def _checks(
    row: "Schedule", changed: Collection[str]
) -> Iterator[tuple[str, Callable[["Schedule"], None]]]:
    """Each check, with the field that it concerns."""
    for name in ("key", "about", "timezone", "until", "catch_up", "queue"):
        yield name, functools.partial(_check_column, name)
    yield "cron" if row.every is None else "every", _check_timing
    # The timing of a schedule whose task is gone can still be changed.
    if not CALL_FIELDS.isdisjoint(changed):
        yield "task", _check_task
        yield "options", _check_options
        yield "queue", _check_queue
        yield "payload", _check_call


def _check_column(name: str, row: "Schedule") -> None:
    setattr(row, name, _READERS[name](getattr(row, name)))


def _check_timing(row: "Schedule") -> None:
    row.every, row.cron = _read_every(row.every), _read_cron(row.cron)
    read_timing(row.cron, row.every, "", 1, row.overlap, None)


def _check_task(row: "Schedule") -> None:
    task: Any = row.task
    declaration = declaration_of(row)
    if hasattr(task, "using") and task != declaration.task:
        raise InvalidOption(
            "task must be the task itself, since a row would lose what using() has set. "
            "Pass that as the row's own queue= and options=."
        )
    row.task = declaration.options.name


def _check_options(row: "Schedule") -> None:
    task = declaration_of(row).options
    options = stored.load_options(task, row.options)
    if options.group:
        task.for_job({"group": options.group})
    if options.on_dead and not registry.find(options.on_dead.partition(":")[2]):
        raise InvalidOption(f"on_dead names {options.on_dead!r}, which is not declared.")


def _check_queue(row: "Schedule") -> None:
    options = declaration_of(row).options
    if row.queue:
        row.queue = registry.require_queue(options.for_job({"queue": row.queue}).queue)
    row.timer_queue = row.queue or options.queue


def _check_call(row: "Schedule") -> None:
    declaration = declaration_of(row)
    args, kwargs, _ = codec.decode_call(row.payload.encode())
    try:
        declaration.check_call(args, kwargs)
    except TypeError as error:
        parameters = describe_parameters(declaration.signature)
        raise TypeError(f"{error}. It takes {parameters}.") from None
    handlers.check_call(declaration.options, args, kwargs)
    if normalize := declaration.normalize:
        try:
            args, kwargs = normalize(args), normalize(kwargs)
        except (TypeError, ValueError) as error:
            raise TypeError(f"a Django task's arguments must be of JSON's types. {error}") from None
        row._set_call(args, kwargs)


def _read_about(about: object) -> str:
    return about if isinstance(about, str) else related_object.label_of(about) if about else ""


def _read_until(until: object) -> datetime | None:
    # Under USE_TZ=False, SQLite and MySQL refuse an aware datetime.
    millis = schedule.read_until(until)
    return None if millis is None else from_millis(millis)


def _read_every(every: Any) -> timedelta | None:
    return None if every is None else timedelta(seconds=to_positive_seconds(every, "every"))


def _read_cron(cron: Any) -> Any:
    cron = " ".join(cron.split()) if isinstance(cron, str) else cron or ""
    if len(str(cron)) > MAX_CRON_LENGTH:
        raise InvalidOption(f"cron must have at most {MAX_CRON_LENGTH} characters. Use ranges.")
    return cron


_READERS: dict[str, Callable[[Any], object]] = {
    "key": validators.schedule_key,
    "about": _read_about,
    "timezone": schedule.zone_name,
    "until": _read_until,
    "catch_up": schedule.read_catch_up,
    "every": _read_every,
    "cron": _read_cron,
    "queue": lambda queue: queue or "",
}
