"""Shares each process's waits for results with the other processes, to find deadlocks."""

import json
from collections.abc import Sequence
from typing import Any

from ..core.conf import DEFAULT_QUEUE
from ..core.deadlocks import Wait
from .connection.client import ScriptRunner


def share_waits(
    runner: ScriptRunner, owner: str, waits: Sequence[Wait], seconds: float
) -> dict[str, list[Wait]]:
    """Publish a process's waits for `seconds`, and return those of every process, by owner."""
    # A deadlock can span queues, so all the waits are kept with the one that every project has.
    text = json.dumps([wait._asdict() for wait in waits])
    reply = runner.run("share_waits", DEFAULT_QUEUE, owner, text, round(seconds * 1000))
    return {name.decode(): list(map(_parse, json.loads(found))) for name, found in reply}


def _parse(values: dict[str, Any]) -> Wait:
    wait = Wait(**{name: values[name] for name in values.keys() & Wait._fields})
    return wait._replace(prerequisites=tuple(wait.prerequisites))
