"""The worker registry: which workers serve a queue, and which have gone silent."""

import base64
import functools
import hashlib
import json
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from ..core.worker_names import worker_of
from .connection.client import ScriptRunner

# Writing a profile also renews the registry's time to live, so this is well below an hour.
_REWRITE_EVERY = 1800


class WorkerProfile(NamedTuple):
    """What a worker reports about itself. Times are in milliseconds, by Redis's clock."""

    name: str
    host: str
    pid: int
    queues: tuple[str, ...]
    processes: int
    threads: int
    started: int
    lease: int
    is_stopping: bool = False
    owners: tuple[str, ...] = ()
    rest: int = 0  # how much later than usual its next heartbeat may be, since it is idle
    heartbeat_queue: str = ""  # where the worker sends its usual heartbeats during that rest
    has_left: bool = False
    stall: str = ""  # what keeps one of its processes from claiming jobs
    is_stall_partial: bool = False  # it still claims the jobs of this registry's queue
    tasks: str | None = None  # the `task_digests` of the tasks that its code declares
    limits: str | None = None  # the limits that its code declares, as the scripts read them


class Worker(NamedTuple):
    """A worker as the registry lists it. Times are in milliseconds, by Redis's clock."""

    name: str
    host: str
    pid: int
    queues: tuple[str, ...]
    processes: int
    threads: int
    started: int
    last_seen: int
    is_alive: bool
    is_stopping: bool
    owners: tuple[str, ...]  # what its processes claim under: a job's claim is "<owner>/<n>"
    is_resting: bool = False  # it counts as alive only because it announced an idle period
    stall: str = ""
    is_stall_partial: bool = False
    # A worker of the first release reports neither of these.
    tasks: str | None = None
    limits: str | None = None

    @property
    def is_serving(self) -> bool:
        """Whether the worker goes on claiming jobs, unless it `is_held_up`."""
        return self.is_alive and not self.is_stopping

    @property
    def is_held_up(self) -> bool:
        """Whether a stall keeps all the worker's processes from claiming this queue's jobs."""
        return bool(self.stall) and not self.is_stall_partial

    def knows(self, task: str) -> bool | None:
        """Whether the worker's code declares the task, or None if the worker does not say."""
        return None if self.tasks is None else task_digests([task]) in self.tasks.split()


def task_digests(names: Iterable[str]) -> str:
    """Shortens task names to four characters each, since every heartbeat carries them."""
    digests = (hashlib.blake2s(name.encode(), digest_size=3).digest() for name in names)
    return b" ".join(sorted(map(base64.b64encode, digests))).decode()


def worker_name(owner: str, workers: Iterable[Worker]) -> str:
    """The name of the worker that a process belongs to, as far as that can be told."""
    return next((worker.name for worker in workers if owner in worker.owners), worker_of(owner))


class Heartbeat:
    """A worker's entry in one queue's registry. It is sent with each renewal of the leases."""

    def __init__(self) -> None:
        self._written: WorkerProfile | None = None
        self._rewrite_at = -math.inf

    @contextmanager
    def sending(self, profile: WorkerProfile | None) -> Iterator[str]:
        """Yield the heartbeat argument for renew_leases.lua, which the block must run."""
        if profile is None or profile.has_left:
            yield f"leave {profile.name} " if profile else ""
            return
        now = time.monotonic()
        must_write = profile != self._written or now >= self._rewrite_at
        # If the block fails, the next Redis to answer may be a replica that missed the last write.
        self._written = None
        yield f"{'write' if must_write else 'beat'} {profile.name} {_as_json(profile)}"
        self._written = profile
        if must_write:
            self._rewrite_at = now + _REWRITE_EVERY


class WorkerRegistry:
    def __init__(self, runner: ScriptRunner, queue: str) -> None:
        self._runner = runner
        self._queue = queue

    def workers(self) -> list[Worker]:
        """Up to 400 of those seen in the last hour, the most recently seen first."""

        @functools.cache
        def last_seen_in(queue: str) -> dict[bytes, int]:
            return {name: seen for name, seen, _ in self._runner.run("list_workers", queue)[1:]}

        now, *entries = self._runner.run("list_workers", self._queue)
        workers = []
        for name, last_seen, text in entries:
            with suppress(AttributeError, KeyError, OverflowError, TypeError, ValueError):
                values = json.loads(text)
                if queue := values.get("heartbeat_queue"):
                    last_seen = max(last_seen, last_seen_in(str(queue)).get(name, 0))
                    values["rest"] = 0
                workers.append(_parse(name.decode(), last_seen, values, now))
        return sorted(workers, key=lambda worker: -worker.last_seen)

    def count_claims(self, owners: Sequence[str]) -> dict[str, int]:
        """How many of the queue's jobs each of these processes holds."""
        counts = self._runner.run("count_claims", self._queue, *owners)
        return dict(zip(owners, counts, strict=True))


def _as_json(profile: WorkerProfile) -> str:
    values = profile._asdict()
    del values["name"], values["has_left"]
    return json.dumps(values, separators=(",", ":"))


def _parse(name: str, last_seen: int, values: Any, now: int) -> Worker:
    overdue, rest = now - last_seen - values["lease"], values.get("rest", 0)
    return Worker(
        name=name,
        host=str(values["host"]),
        pid=int(values["pid"]),
        queues=tuple(map(str, values["queues"])),
        processes=int(values["processes"]),
        threads=int(values["threads"]),
        started=int(values["started"]),
        last_seen=last_seen,
        is_alive=overdue < rest,
        is_stopping=bool(values["is_stopping"]),
        owners=tuple(map(str, values["owners"])),
        is_resting=0 <= overdue < rest,
        stall=str(values.get("stall", "")),
        is_stall_partial=bool(values.get("is_stall_partial")),
        tasks=_text_or_none(values.get("tasks")),
        limits=_text_or_none(values.get("limits")),
    )


def _text_or_none(value: object) -> str | None:
    return value if isinstance(value, str) else None
