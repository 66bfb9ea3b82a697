"""Reads audit events. lua/lib/events.lua describes their text."""

import functools
from urllib.parse import unquote

from ..core.job import Event, EventKind
from .wire import parse_job_at

_KINDS = {kind.value.encode(): kind for kind in EventKind}


def parse_event(queue: str, text: bytes) -> Event:
    kind, millis, who, started, duration, job = text.split(b" ", 5)
    at, (worker, user) = int(millis), _worker_and_user(who)
    return Event(
        _KINDS.get(kind) or kind.decode(),
        at,
        worker,
        None if started == b"-" else int(started),
        None if duration == b"-" else float(duration),
        parse_job_at(queue, job, at),
        user,
    )


@functools.lru_cache
def _worker_and_user(who: bytes) -> tuple[str, str]:
    name = "" if who == b"-" else who.decode(errors="replace")
    return ("", unquote(name[1:])) if name.startswith("@") else (name, "")
