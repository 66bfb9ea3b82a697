"""`Flow`, which a workflow's body gets: it checks each call, and the `Wake` carries it out."""

import math
from collections.abc import Coroutine
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ParamSpec, TypeVar, overload

from ...core import codec
from ...core.time_values import Duration, When, to_millis, to_seconds
from ...engine.workflows import message_name
from ...exceptions import InvalidOption
from ..task import Task
from . import steps
from .wake import Wake

P = ParamSpec("P")
R = TypeVar("R")

_MAX_NAMES_LENGTH = 200


@dataclass(frozen=True, slots=True)
class Message:
    """What `send()` gave a run. It is always true, whatever its value."""

    name: str
    value: Any = None


class Flow:
    """A run's steps and waits. Each call returns on every wake what it returned the first time."""

    __slots__ = ("_wake",)

    def __init__(self, wake: Wake) -> None:
        self._wake = wake

    @property
    def version(self) -> int:
        """The workflow's version when this run started."""
        return self._wake.version

    @overload
    def step(
        self, task: Task[P, Coroutine[Any, Any, R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...

    @overload
    def step(self, task: Task[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def step(self, task: Task[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run a task and return its result. Raises StepFailed once it is out of retries."""
        with self._wake.calling("step"):
            entry = steps.run(self._wake, task, args, kwargs)
        self._wake.raise_unless_done(entry)
        with self._wake.decoding():
            result = codec.decode_result(entry.name, entry.outcome.encode())
        self._wake.values.append(result)
        return result

    def sleep(self, until: Duration | datetime, /) -> None:
        """Wait for a duration or until a moment. The first visit fixes the deadline."""
        with self._wake.calling("sleep"):
            entry = self._wake.sleep(_deadline(until, "The time to sleep"))
        self._wake.raise_unless_done(entry)

    def receive(
        self, *names: str, timeout: Duration | datetime | None, keep_open: bool = False
    ) -> Message | None:
        """The first message with one of the names, or None at the timeout.

        After a timeout, send() refuses these names, unless `keep_open` is set.
        """
        with self._wake.calling("receive"):
            awaited = list(dict.fromkeys(map(message_name, names)))
            if not 0 < len(" ".join(awaited)) <= _MAX_NAMES_LENGTH:
                raise InvalidOption(
                    "receive() takes the names of the messages to wait for, such as 'paid', and "
                    f"up to {_MAX_NAMES_LENGTH} characters of them."
                )
            deadline = None if timeout is None else _deadline(timeout, "timeout")
            entry, message = self._wake.receive(awaited, deadline, keep_open=keep_open)
        self._wake.raise_unless_done(entry)
        if message is None:
            return None
        with self._wake.decoding():
            value = codec.decode(message.value.encode())
        self._wake.values.append({message.name: value})
        return Message(message.name, value)


def _deadline(value: Duration | datetime, name: str) -> When:
    if isinstance(value, datetime):
        return When(at_millis=max(0, to_millis(value, name)))
    return When(delay=math.ceil(round(max(0, to_seconds(value, name)) * 1000, 3)) / 1000)
