"""Encodes and parses the text that Python and the scripts exchange. lua/lib/ has the formats."""

import functools
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from ..core.job import Event, EventKind, Handling, Settlement, State, StoredJob
from ..core.rate import Rate
from ..core.time_values import When

_STATES = {state.value[:2]: state for state in State}
_KINDS = {kind.value: kind for kind in EventKind}


def when(due: When) -> str:
    if due.at_millis is None:
        return f"+{due.delay * 1000:.3f}"
    return f"{'=' if due.is_fixed else '@'}{due.at_millis}"


def key_target(names: Sequence[str], key: str) -> str:
    return f"{' '.join(names)}\n{key}"


def user(name: str) -> str:
    """Encode an admin user's name as one word, which cannot be mistaken for a worker's."""
    return f"@{quote(name, safe='@+', errors='replace')}" if name else ""


class Limits(NamedTuple):
    """A task's limits, or a queue's rate."""

    rate: Rate | None = None
    group_rate: Rate | None = None
    concurrency: int = 0
    is_ordered: bool = False


def describe_limits(limits: Limits, names: Sequence[str] = ("*",)) -> str:
    """Encode a task's limits under each of its names, or without `names` the queue's rate."""
    rates = f"{_describe_rate(limits.rate)} {_describe_rate(limits.group_rate)}"
    text = f"{rates} {limits.concurrency} {limits.is_ordered:d} {','.join(dict.fromkeys(names))}"
    return "".join(f"\n{name} {text}" for name in names)


def read_limits(text: str, name: str = "*") -> Limits:
    """A task's limits from `describe_limits`, or without `name` the queue's."""
    if not (match := re.search(rf"\n{re.escape(name)} (\d+ \d+) (\d+ \d+) (\d+) ([01]) ", text)):
        return Limits()
    return Limits(_read_rate(match[1]), _read_rate(match[2]), int(match[3]), match[4] == "1")


def _describe_rate(rate: Rate | None) -> str:
    return f"{rate.starts} {rate.seconds * 1000}" if rate else "0 0"


def _read_rate(text: str) -> Rate | None:
    starts, period = map(int, text.split())
    return Rate(starts, period // 1000) if starts else None


def settlement(ending: Settlement) -> bytes:
    job, kind, outcome, delay, dead, started, duration = ending[:7]
    due, isolate, handling, hold = ending[-4:]
    next_step = "dead" if dead else "same" if delay is None else when(When(delay))
    if due is not None:
        next_step = when(When(at_millis=due))
    if isolate:
        next_step = f"isolate:{next_step}"
    if hold:
        next_step = f"hold:{when(When(hold.seconds))}:{','.join(hold.task_names)}:{next_step}"
    timing = "- -" if duration is None else f"{started} {duration:.6f}"
    text = f"{job.token} {job.claim} {kind!s} {next_step} {timing}\n".encode() + outcome
    return with_handling(text, handling) if handling else text


def with_handling(text: bytes, handling: Handling | None) -> bytes:
    """Append a death's handling, if any, as lua/lib/handlers.lua takes it."""
    if handling is None:
        return text
    return b"\n".join([text, handling.payload, job(handling.job, handling.keep_millis)])


def job(stored: StoredJob, keep_millis: int) -> bytes:
    _, token, state, version, due, priority, attempts, claim, task, extras, outcome, payload = (
        stored
    )
    head = f"{token} {state[:2]} {version} {due} {priority} {attempts} {keep_millis} {claim} {task}"
    return b"\n".join([head.encode(), json.dumps(extras).encode(), outcome, payload])


def parse_states(codes: bytes) -> list[State | None]:
    """The state that each settlement led to, or None where the claim had already ended."""
    text = codes.decode()
    return [_STATES.get(text[at : at + 2]) for at in range(0, len(text), 2)]


def parse_job(queue: str, text: bytes) -> StoredJob:
    head, extras, outcome, payload = text.split(b"\n", 3)
    token, code, version, due, priority, attempts, _, claim, task = head.decode(
        errors="replace"
    ).split(" ")
    job = (
        queue,
        token,
        _STATES[code],
        int(version),
        int(due),
        int(priority),
        int(attempts),
        claim,
        task,
        _parse_extras(extras).copy() if extras else {},
        outcome,
        payload,
    )
    return tuple.__new__(StoredJob, job)  # faster than its constructor


@functools.lru_cache(maxsize=8)  # The jobs of a limited task mostly have the same extras.
def _parse_extras(text: bytes) -> dict[str, Any]:
    extras = json.loads(text.decode(errors="replace"))
    return extras if isinstance(extras, dict) else {}


def parse_job_at(queue: str, text: bytes, now: int) -> StoredJob:
    """Parse a job as users see it: a timer counts as ready once it is due."""
    job = parse_job(queue, text)
    if job.state is State.SCHEDULED and job.due <= now:
        return job._replace(state=State.READY)
    return job


def parse_event(queue: str, text: bytes) -> Event:
    """Does the work of `parse_job_at` itself, in half the time, since each job has three events."""
    head, extras, outcome, payload = text.split(b"\n", 3)
    words = head.decode(errors="replace").split(" ")
    kind, millis, who, started, duration, token, code, version, due_text = words[:9]
    priority, attempts, _, claim, task = words[9:]
    at, due, (worker, user) = int(millis), int(due_text), _worker_and_user(who)
    job = (
        queue,
        token,
        State.READY if code == "sc" and due <= at else _STATES[code],
        int(version),
        due,
        int(priority),
        int(attempts),
        claim,
        task,
        _parse_extras(extras).copy() if extras else {},
        outcome,
        payload,
    )
    event = (
        _KINDS.get(kind) or head.partition(b" ")[0].decode(),
        at,
        worker,
        None if started == "-" else int(started),
        None if duration == "-" else float(duration),
        tuple.__new__(StoredJob, job),
        user,
    )
    return tuple.__new__(Event, event)


@functools.lru_cache
def _worker_and_user(who: str) -> tuple[str, str]:
    return ("", unquote(who[1:])) if who.startswith("@") else ("" if who == "-" else who, "")
