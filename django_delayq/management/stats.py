"""`delayq stats`: each queue's depths, lag and warnings, printed once or with `--watch`."""

import json
import os
import textwrap
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from django.core.management.base import CommandError, OutputWrapper
from django.db import close_old_connections

from ..broker import get_store
from ..core import registry
from ..core.conf import get_config
from ..core.job import QueueStats
from ..core.text import counted, duration
from ..core.time_values import to_local
from ..db import pairing
from ..db.audit import lost_jobs
from ..db.outbox import aliases
from ..db.outbox.relay import count_unsent
from ..engine.recovery import inherited_jobs
from ..engine.schedules import stalls
from ..exceptions import BrokerUnavailable, ForeignRedis
from ..worker.runtime.logs import abandon_closed_output
from .console import Console, printable, table, terminal_size

_DEPTHS = ("scheduled", "waiting", "ready", "running", "dead")

Queues = Mapping[str, QueueStats]
_MIN_INTERVAL, _MAX_INTERVAL = 0.1, 86_400
_CURSOR_UP_AND_ERASE = "\r\x1b[{}A\x1b[J"


def print_once(console: Console, *, as_json: bool) -> None:
    queues = _read()
    if as_json:
        console.stdout.write(json.dumps(_as_dicts(queues), indent=2))
        return
    console.stdout.write("\n".join(_table_lines(queues)))
    for warning in _warnings(queues):
        console.stderr.write(warning)


def _read() -> Queues:
    return {name: get_store(name).stats() for name in registry.queue_names()}


def _as_dicts(queues: Queues) -> dict[str, Any]:
    return {name: asdict(stats) for name, stats in queues.items()}


def _table_lines(queues: Queues) -> Iterator[str]:
    rows = [["queue", *_DEPTHS, "lag"]]
    for name, stats in queues.items():
        depths = (f"{getattr(stats, state):,}" for state in _DEPTHS)
        title = f"{name} (paused)" if stats.paused else name
        rows.append([title, *depths, duration(stats.lag) if stats.ready or stats.lag else "-"])
    return table(rows)


def _warnings(queues: Queues) -> Iterator[str]:
    if get_config().eager:
        return
    for name, stats in queues.items():
        if stats.dropped_events:
            yield (
                f"The queue {name} has dropped {counted(stats.dropped_events, 'audit event')}. "
                "Keep a worker running that can reach the database, or raise "
                'DELAYQ["AUDIT_BACKLOG"].'
            )
    # The depths come from Redis, so a database error must not keep them from being shown.
    with suppress(Exception):
        try:
            pairing.require()
        except ForeignRedis as refusal:
            yield str(refusal)
        if reminder := inherited_jobs.reminder():
            yield reminder
        for name in queues:
            if reminder := lost_jobs.reminder(name):
                yield reminder
            if count := sum(count_unsent(alias, name) for alias in aliases.migrated()):
                sender = "a worker" if get_config().outbox else "`manage.py delayq restore`"
                yield (
                    f"The outbox holds {counted(count, 'operation')} for the queue {name}, "
                    f"which {sender} will send."
                )
        yield from stalls.warnings()


def watch(stdout: OutputWrapper, seconds: float, *, as_json: bool) -> None:
    if not _MIN_INTERVAL <= seconds <= _MAX_INTERVAL:
        raise CommandError(
            f"--watch must be from {_MIN_INTERVAL} to {_MAX_INTERVAL} seconds, not {seconds:g}."
        )
    redraws = stdout.isatty() and os.environ.get("TERM") != "dumb"
    screen = _Screen(stdout)
    with suppress(KeyboardInterrupt, BrokenPipeError):
        while True:
            if as_json:
                stdout.write(_watch_json())
            elif redraws:
                screen.redraw(_watch_lines())
            else:
                stdout.write("\n".join(_watch_lines()) + "\n\n")
            stdout.flush()
            time.sleep(seconds)
    # Otherwise Python complains at exit if the reader, such as `head`, has closed the pipe.
    abandon_closed_output()


def _now() -> datetime:
    return to_local(datetime.now(UTC))


def _watch_json() -> str:
    at = _now().isoformat(timespec="milliseconds")
    try:
        return json.dumps({"time": at, "queues": _as_dicts(_read())})
    except BrokerUnavailable as error:
        return json.dumps({"time": at, "error": str(error)})


def _watch_lines() -> list[str]:
    at = _now().isoformat(" ", "seconds")
    try:
        queues = _read()
    except BrokerUnavailable as error:
        return [at, printable(str(error))]
    try:
        return [at, *_table_lines(queues), *_warnings(queues)]
    finally:
        # Drop broken connections, or a database restart would end the warnings for good.
        close_old_connections()


class _Screen:
    """Redraws its own output in place, leaving the terminal's earlier lines alone."""

    def __init__(self, terminal: OutputWrapper) -> None:
        self._terminal = terminal
        self._height = 0

    def redraw(self, lines: list[str]) -> None:
        # Moving the cursor back works only if no line wraps or scrolls off the screen.
        size = terminal_size(self._terminal)
        rows = [row for line in lines for row in textwrap.wrap(line, size.columns)]
        if len(rows) >= size.lines > 2:
            rows[size.lines - 2 :] = [f"and {len(rows) - size.lines + 2} more lines"]
        back = _CURSOR_UP_AND_ERASE.format(self._height) if self._height else ""
        self._terminal.write(back + "\n".join(rows))
        self._height = len(rows)
