"""The writes that go to Redis directly or through the outbox, whose rows store the field names."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..core import fields
from ..core.job import StoredJob
from ..core.options import Options
from ..core.time_values import When
from . import wire
from .connection.client import ScriptRunner
from .connection.topology import Argument


class Target(NamedTuple):
    """The job that a command addresses: by token, or by key under a task's names."""

    token_or_key: str
    names: Sequence[str] = ()

    def __str__(self) -> str:
        return wire.key_target(self.names, self.token_or_key) if self.names else self.token_or_key

    def matches(self, job: StoredJob) -> bool:
        if self.names:
            return self.token_or_key == job.key and job.task in self.names
        return self.token_or_key == job.token


class Enqueue(NamedTuple):
    """New jobs of one task, as pairs of token and payload. `names` has the current one first."""

    names: Sequence[str]
    when: When
    priority: int
    keep_millis: int
    key: str | None
    on_conflict: str
    jobs: Sequence[tuple[str, bytes]]
    extras: Mapping[str, int | str] = {}
    ceiling: When | None = None  # the latest due time for the job, and for those that replace it

    @classmethod
    def of(cls, options: Options, jobs: Sequence[tuple[str, bytes]]) -> "Enqueue":
        return cls(
            options.names_by_queue()[options.queue],
            options.when,
            options.priority,
            options.keep_millis,
            options.key,
            options.on_conflict,
            jobs,
            options.extras(),
            None if options.max_wait is None else When(options.max_wait),
        )

    @property
    def verb(self) -> str:
        return "enqueue"

    @property
    def script(self) -> str:
        """The script that applies this command when it bypasses the outbox."""
        is_plain = self.key is None and self.extras.keys() <= {fields.AUDIT_LEVEL.name}
        return "enqueue_plain" if is_plain else self.verb

    @property
    def expires_in(self) -> int:
        return int(self.extras.get(fields.EXPIRES_IN.name, 0))

    def asked_for_by(self, user: str) -> "Enqueue":
        return self._replace(extras={**self.extras, "by": wire.user(user)})

    def options(self) -> str:
        return (
            f"{wire.when(self.when)} {self.priority} {self.keep_millis} {self.on_conflict} "
            f"{wire.key_target(self.names, self.key or '')}\n"
            f"{wire.when(self.ceiling) if self.ceiling else ''} "
            f"{json.dumps(self.extras) if self.extras else ''}"
        )

    def arguments(self) -> list[Argument]:
        return [self.options(), *new_jobs(self.jobs)]


class Cancel(NamedTuple):
    target: Target
    winner: str = ""  # the id of the job that takes over the key
    only_running: bool = False
    by: str = ""  # the admin user who asked for it
    only_unstarted: bool = False  # spares a job that is running or waits for a retry
    interrupt: bool = False  # raises JobCancelled in a task that is running

    @property
    def verb(self) -> str:
        return "cancel"

    def arguments(self) -> list[Argument]:
        which = "running" if self.only_running else "unstarted" if self.only_unstarted else "all"
        which = "interrupt" if self.interrupt else which
        return [str(self.target), self.winner, which, *_user(self.by)]

    def interrupting(self) -> list["Cancel"]:
        """The cancel and then its interruption, since the first release can send only the one."""
        return [self, self._replace(interrupt=True)]


class Reschedule(NamedTuple):
    target: Target
    when: When
    by: str = ""

    @property
    def verb(self) -> str:
        return "reschedule"

    def arguments(self) -> list[Argument]:
        return [str(self.target), wire.when(self.when), *_user(self.by)]


class ReplayRequest(NamedTuple):
    """A dead letter, and the settings that it is replayed with."""

    token: str
    version: int
    names: Sequence[str]
    priority: int
    keep_millis: int | None  # None leaves the job's own


class Replay(NamedTuple):
    """Replays dead letters. The reply has "applied", "not_found" or "key_taken" for each."""

    letters: Sequence[ReplayRequest]
    by: str = ""

    @property
    def verb(self) -> str:
        return "replay"

    def arguments(self) -> list[Argument]:
        lines = [
            f"{token} {version} {priority} {'-' if keep is None else keep} {' '.join(names)}"
            for token, version, names, priority, keep in self.letters
        ]
        return [wire.user(self.by), *lines]


class Discard(NamedTuple):
    """Discards dead letters, each by token and expected version (None for any version)."""

    letters: Sequence[tuple[str, int | None]]
    by: str = ""

    @property
    def verb(self) -> str:
        return "discard"

    def arguments(self) -> list[Argument]:
        lines = [f"{token} {'' if seen is None else seen}" for token, seen in self.letters]
        return [wire.user(self.by), *lines]


class Restore(NamedTuple):
    """Restores a job from its audit record. `died` is a dead letter's millisecond of death."""

    job: StoredJob
    names: Sequence[str]
    keep_millis: int
    died: int

    @property
    def verb(self) -> str:
        return "restore"

    def arguments(self) -> list[Argument]:
        return [" ".join(self.names), b"%d %s" % (self.died, wire.job(self.job, self.keep_millis))]


def new_jobs(jobs: Iterable[tuple[str, bytes]]) -> list[bytes]:
    return [token.encode() + payload for token, payload in jobs]


def _user(name: str) -> list[str]:
    return [wire.user(name)] if name else []


Command = Enqueue | Cancel | Reschedule | Replay | Discard


class DirectEnqueue:
    """Enqueues repeatedly with the same options, which it encodes once. Bypasses the outbox."""

    def __init__(self, queue: str, command: Enqueue) -> None:
        self.queue = queue
        self.command = command
        self._script = command.script
        self._options = command.options().encode()

    def add(self, runner: ScriptRunner, jobs: Iterable[tuple[str, bytes]]) -> None:
        runner.run(self._script, self.queue, self._options, *new_jobs(jobs))
