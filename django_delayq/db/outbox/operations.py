"""An operation on jobs, and the outbox row that keeps it until Redis and the records have it."""

import json
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...broker import (
    Cancel,
    Command,
    DeliveryStep,
    Discard,
    Enqueue,
    Replay,
    Reschedule,
    Target,
    WriteId,
    get_store,
)
from ...core import fields, ids
from ...core.job import State, StoredJob
from ...core.time_values import When

# Readers ignore unknown keys in a row's body. A key that they must not ignore needs a new format.
_FORMAT = 1
_KNOWN_WHILE_PENDING = (fields.ABOUT, fields.EXPIRES_AT, fields.WORKFLOW)
# The numbers that stand for a database in the order of a group. Lua uses the lower and higher ones.
_SOURCES = range(2, 90_000)
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_COMMANDS: dict[str, type[Command]] = {
    "enqueue": Enqueue,
    "cancel": Cancel,
    "reschedule": Reschedule,
    "replay": Replay,
    "discard": Discard,
}


class Operation(NamedTuple):
    """A command, such as an enqueue or a cancel, for one queue."""

    queue: str
    command: Command
    # For on_conflict="keep": the task's names in each queue it has left, where the key may be held.
    former_queues: Mapping[str, Sequence[str]] = {}
    write_id: WriteId | None = None  # of a direct write that this repeats, so it applies once

    @property
    def target(self) -> Target | None:
        """The existing jobs that the operation acts on. A row has at most one dead letter."""
        if isinstance(self.command, Replay | Discard):
            return Target(self.command.letters[0][0])
        if not isinstance(self.command, Enqueue):
            return self.command.target
        return None if self.command.key is None else Target(self.command.key, self.command.names)

    @property
    def tokens(self) -> list[str]:
        """The tokens of the jobs that the operation adds."""
        jobs = self.command.jobs if isinstance(self.command, Enqueue) else ()
        return [token for token, _ in jobs]

    @property
    def partition(self) -> str:
        target = self.target
        if target is None:
            return ids.partition_of_token(self.tokens[0])
        partition_of = ids.partition_of_key if target.names else ids.partition_of_token
        return partition_of(target.token_or_key)

    @property
    def is_ordered(self) -> bool:
        return isinstance(self.command, Enqueue) and fields.IS_ORDERED.name in self.command.extras

    @property
    def is_ordered_by_row(self) -> bool:
        """Whether it adds ordered jobs that are due at once. Others go by when they become due."""
        command = self.command
        return (
            isinstance(command, Enqueue)
            and self.is_ordered
            and not command.when.is_fixed
            and fields.PREREQUISITE_COUNT.name not in command.extras
        )

    @property
    def is_change(self) -> bool:
        """Whether it can keep another job from starting, so that workers must look for its row."""
        return self.target is not None or self.is_ordered

    @property
    def is_timed(self) -> bool:
        command = self.command
        if self.is_ordered:
            return True
        if isinstance(command, Enqueue) and (command.ceiling or command.expires_in):
            return True
        return isinstance(command, Enqueue | Reschedule) and not command.when.is_now

    def called_at(self, now: float) -> "Operation":
        """Make the times absolute, so that waiting in the outbox does not delay the job."""
        if not isinstance(self.command, Enqueue | Reschedule):
            return self
        command = self.command._replace(when=self.command.when.fixed(now))
        if isinstance(command, Enqueue) and command.ceiling:
            command = command._replace(ceiling=command.ceiling.fixed(now))
        if isinstance(command, Enqueue) and command.expires_in and not command.when.is_fixed:
            expires = math.ceil(now * 1000) + command.expires_in
            command = command._replace(extras={**command.extras, fields.EXPIRES_AT.name: expires})
        return self._replace(command=command)

    def called_after(self, micros: int) -> "Operation":
        """Give an ordered job a time of Redis's that is known to have passed before its call."""
        assert isinstance(self.command, Enqueue)
        extras = {**self.command.extras, fields.CALLED_AFTER.name: micros // 1000}
        return self._replace(command=self.command._replace(extras=extras))

    def resolved(self) -> Command:
        """The command to send now, with any key holder in a former queue, which Lua cannot see."""
        if isinstance(self.command, Enqueue) and self.command.key is not None:
            for queue, names in self.former_queues.items():
                holder = get_store(queue).lookup(Target(self.command.key, names))
                if holder and holder.state is not State.RUNNING:
                    return self.command._replace(on_conflict=holder.id)
        return self.command

    def pending_job(self, token: str, now: float) -> StoredJob:
        """Describe a job that this operation adds, while Redis does not have it yet."""
        command = self.command
        assert isinstance(command, Enqueue)
        due = command.when.fixed(now).at_millis or 0
        extras = {each.name: command.extras.get(each.name) for each in _KNOWN_WHILE_PENDING}
        return StoredJob(
            queue=self.queue,
            token=token,
            state=State.PENDING,
            version=0,
            due=max(due, int(now * 1000)),
            priority=command.priority,
            attempts=0,
            claim="-",
            task=command.names[0],
            extras={fields.KEY.name: command.key, **extras},
            outcome=b"",
            payload=dict(command.jobs)[token],
        )

    def pending_jobs(self, now: float) -> list[StoredJob]:
        """Describe all the jobs that this operation adds, the last first."""
        if not isinstance(self.command, Enqueue) or not (jobs := self.command.jobs):
            return []
        first = self.pending_job(jobs[0][0], now)
        return [first._replace(token=token, payload=payload) for token, payload in reversed(jobs)]


class Row(NamedTuple):
    """An outbox row. `operation` is None if it cannot be decoded."""

    token: str  # the row's own, not a job's
    database: str
    partition: str
    called_micros: int  # when the caller asked for the operation, by Redis's clock
    operation: Operation | None
    id: int = 0

    def step(self) -> DeliveryStep:
        assert self.operation is not None
        location = f"{self.partition} {self.database}"
        return DeliveryStep(self.token, self.command(), location, self.operation.write_id)

    def command(self) -> Command:
        """The command to send now. Ordered jobs learn their place from the row (lib/order.lua)."""
        assert self.operation is not None
        command = self.operation.resolved()
        if not (isinstance(command, Enqueue) and self.operation.is_ordered):
            return command
        extras = {**command.extras, fields.ORDER_ROW.name: self.id}
        if self.operation.is_ordered_by_row:
            extras[fields.ORDER_SOURCE.name] = _SOURCES[
                zlib.crc32(self.database.encode()) % len(_SOURCES)
            ]
            extras[fields.ORDER_PLACE.name] = round(self.called_micros / 1000)
        return command._replace(extras=extras)


def encode(operation: Operation) -> str:
    command = operation.command
    body: dict[str, Any] = {"format": _FORMAT, "verb": command.verb, **command._asdict()}
    if "target" in body:
        body["subject"] = body.pop("target")
    if isinstance(command, Enqueue | Reschedule):
        body["when"] = [command.when.at_millis, command.when.is_fixed]
    if isinstance(command, Enqueue):
        body["jobs"] = [(token, payload.decode()) for token, payload in command.jobs]
        if ceiling := body.pop("ceiling"):
            body["ceiling"] = [ceiling.at_millis, ceiling.is_fixed]
        if not command.extras:
            del body["extras"]
    elif not command.by:
        del body["by"]
    # The first release cannot read a row that has either of these.
    for name in ("only_unstarted", "interrupt"):
        if body.get(name) is False:
            del body[name]
    if operation.former_queues:
        body["elsewhere"] = operation.former_queues
    if operation.write_id:
        body["origin"] = operation.write_id
    return _to_json(body)


def decode(queue: str, text: str) -> Operation | None:
    try:
        body = json.loads(text)
        if body.pop("format") != _FORMAT:
            return None
        former_queues, write_id = body.pop("elsewhere", {}), body.pop("origin", None)
        for name in body.keys() & {"when", "ceiling"}:
            body[name] = When(0, *body[name])
        if "subject" in body:
            body["target"] = Target(*body["subject"])
        if "jobs" in body:
            body["jobs"] = [(token, payload.encode()) for token, payload in body["jobs"]]
        kind = _COMMANDS[body["verb"]]
        command = kind(**{name: body[name] for name in kind._fields if name in body})
        command.arguments()
        return Operation(queue, command, dict(former_queues), write_id and tuple(write_id))
    except (AttributeError, KeyError, TypeError, ValueError):
        return None
