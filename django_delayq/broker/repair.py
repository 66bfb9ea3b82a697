"""Finds the keys that Redis has evicted from a queue, and makes its indexes anew."""

from enum import StrEnum
from typing import NamedTuple

from .connection.client import ScriptRunner, Server


class Condition(StrEnum):
    """Of a queue, since `find_damage` last looked at it."""

    UNCHANGED = "unchanged"
    CHANGED = "changed"
    DAMAGED = "damaged"


class Stage(StrEnum):
    BEGAN = "began"
    GOING = "going"
    SCANNED = "scanned"  # the indexes are whole, and the jobs that are missing can be noted
    WHOLE = "whole"


class Rebuild(NamedTuple):
    stage: Stage
    beginning: str
    missing: list[str]  # the kinds of key


def find_damage(runner: ScriptRunner, queue: str, *, read_only: bool = False) -> list[str]:
    """The kinds of key that are missing. Unless told to `read_only`, this calls for a repair."""
    return list(
        runner.run("check_damage", queue, "look" if read_only else "alert").decode().split()
    )


def rebuild(
    server: Server, queue: str, finish: Rebuild | None = None, *, may_repeat: bool = True
) -> Rebuild:
    """Take the next step, which is the last if the rebuild to `finish` is still the current one."""
    lease, beginning = round(server.config.lease * 1000), finish.beginning if finish else "-"
    reply = server.run("rebuild", queue, lease, beginning, int(may_repeat))
    stage, beginning, missing = (part.decode() for part in reply)
    return Rebuild(Stage(stage), beginning, missing.split())
