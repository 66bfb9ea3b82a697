"""Finds the keys that Redis has evicted from a queue, and rebuilds its indexes."""

from enum import StrEnum
from typing import NamedTuple

from .connection.client import ScriptRunner, Server
from .loss_check import LossCheck, Position


class Condition(StrEnum):
    """Whether a queue has changed since `find_damage` last checked it."""

    UNCHANGED = "unchanged"
    CHANGED = "changed"
    DAMAGED = "damaged"


class Stage(StrEnum):
    BEGAN = "began"
    GOING = "going"
    SCANNED = "scanned"  # the indexes are whole, and the missing jobs can be recorded
    WHOLE = "whole"


class Rebuild(NamedTuple):
    stage: Stage
    beginning: str
    missing: list[str]  # the kinds of key


class Integrity(NamedTuple):
    owner: str  # the installation's token, if any has written
    missing_keys: list[str]  # the kinds of key
    loss_check: LossCheck


def find_damage(runner: ScriptRunner, queue: str, *, read_only: bool = False) -> list[str]:
    """Return the kinds of key that are missing. Unless `read_only`, also request a repair."""
    if read_only:
        return read_integrity(runner, queue, Position()).missing_keys
    return list(runner.run("check_damage", queue).decode().split())


def read_integrity(runner: ScriptRunner, queue: str, position: Position) -> Integrity:
    """Compare the queue with a checkpoint and look for evicted indexes, changing nothing."""
    owner, missing, loss = runner.run("read_integrity", queue, position.epoch, position.entry)
    return Integrity(owner.decode(), missing.decode().split(), LossCheck.parse(loss))


def rebuild(
    server: Server, queue: str, finish: Rebuild | None = None, *, may_repeat: bool = True
) -> Rebuild:
    """Take a rebuild's next step. Pass the scanned rebuild as `finish` to end it."""
    lease, beginning = round(server.config.lease * 1000), finish.beginning if finish else "-"
    reply = server.run("rebuild", queue, lease, beginning, int(may_repeat))
    stage, beginning, missing = (part.decode() for part in reply)
    return Rebuild(Stage(stage), beginning, missing.split())
