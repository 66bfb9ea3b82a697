"""Finds the jobs that wait in `result()` for something that only their own end would free."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

# Timeouts that end within this many seconds of each other count as ending together.
_TOGETHER = 5


class Wait(NamedTuple):
    """One call of `result()` in a running job. Jobs are named by their ids."""

    waiter: str
    awaited: str
    blocks_process: bool = False  # whether the waiter's process claims nothing until a wait ends
    held_slot: str = ""  # names the concurrency limit that the waiter counts towards, if any
    # These say what the awaited job needs, and are empty once it has started.
    queue: str = ""
    slot: str = ""
    concurrency: int = 0
    prerequisites: Sequence[str] = ()
    seconds_left: float = math.inf  # of the call's own timeout
    is_ordered: bool = False  # whether the awaited job's `concurrency` comes from `ordered=True`


class _Obstacle(NamedTuple):
    """Keeps a wait from ending for as long as all of `waiters` wait."""

    waiters: frozenset[str]
    cause: str


def find_deadlocks(
    waits_by_owner: Mapping[str, Sequence[Wait]], owners_of: Callable[[str], Collection[str]]
) -> dict[Wait, str]:
    """Return the waits that must fail to break a deadlock, each with the cause.

    Those are the ones that would time out first, after which the others may well finish.
    `owners_of` lists the processes that serve a queue.
    """
    obstacles = _obstacles(waits_by_owner, owners_of)
    stuck = {wait.waiter for wait in obstacles}
    while True:
        in_force = {
            wait: [obstacle for obstacle in found if obstacle.waiters <= stuck]
            for wait, found in obstacles.items()
            if wait.waiter in stuck
        }
        can_go_on = {wait.waiter for wait, found in in_force.items() if not found}
        # A job that is in nobody's way may get its result once the deadlock is broken.
        groups = {obstacle.waiters for found in in_force.values() for obstacle in found}
        remaining = (stuck - can_go_on).intersection(frozenset().union(*groups))
        if remaining == stuck:
            break
        stuck = remaining
    cutoff = min((wait.seconds_left for wait in in_force), default=0) + _TOGETHER
    return {wait: found[0].cause for wait, found in in_force.items() if wait.seconds_left <= cutoff}


def _obstacles(
    waits_by_owner: Mapping[str, Sequence[Wait]], owners_of: Callable[[str], Collection[str]]
) -> dict[Wait, list[_Obstacle]]:
    waits = [wait for own in waits_by_owner.values() for wait in own]
    blockers = {
        owner: {wait.waiter for wait in own if wait.blocks_process}
        for owner, own in waits_by_owner.items()
    }
    holders = defaultdict(set)
    for wait in waits:
        holders[wait.held_slot].add(wait.waiter)

    @cache
    def blocking(queue: str) -> frozenset[str]:
        """The jobs that fill the queue's processes, or none if any process may still claim."""
        owners = owners_of(queue) if any(blockers.values()) else ()
        if not all(map(blockers.get, owners)):
            return frozenset()
        return frozenset(waiter for owner in owners for waiter in blockers[owner])

    def in_the_way(wait: Wait) -> Iterator[_Obstacle]:
        if not wait.queue:
            is_itself = wait.awaited == wait.waiter
            cause = "it is the job that waits" if is_itself else "it waits for this job in turn"
            yield _Obstacle(frozenset([wait.awaited]), cause)
            return
        for job_id in wait.prerequisites:
            yield _Obstacle(frozenset([job_id]), f"it runs after job {job_id}, which waits for it")
        if 0 < wait.concurrency <= len(holders[wait.slot]):
            cause = f"jobs that wait in result() hold all of its concurrency={wait.concurrency}"
            if wait.is_ordered:
                cause = "it has ordered=True, and an earlier job of its group waits in result()"
            yield _Obstacle(frozenset(holders[wait.slot]), cause)
        if waiters := blocking(wait.queue):
            cause = f"jobs that wait in result() fill every worker of the queue {wait.queue!r}"
            yield _Obstacle(waiters, cause)

    return {wait: list(in_the_way(wait)) for wait in waits}
