"""Finds the queues where a task still has keyed jobs, although its code no longer names them.

A change of `queue=` leaves the task's timers where they are, and a cancel must still reach them.
"""

import math
import time
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

from django.db import connections

from ..broker import Server, get_server
from ..core import registry
from ..core.job import UNFINISHED_STATES
from ..db import sql, tables
from ..db.audit import checkpoints, installations, lost_jobs

# In seconds. During a deploy, the old code goes on setting timers in the old queue.
_REFRESH_AFTER = 60
_RETRY_AFTER = 5


class _Found(NamedTuple):
    pairs: list[tuple[str, str]]  # a task and a former queue of it
    generation: int  # of the registry
    good_until: float


_found: WeakKeyDictionary[Server, _Found] = WeakKeyDictionary()


def of_task(task: str) -> list[str]:
    return [queue for name, queue in of_all_tasks() if name == task]


def of_all_tasks() -> list[tuple[str, str]]:
    server = get_server()
    found = _found.get(server)
    if found is None or found.generation != registry.generation:
        _refresh(server)
    elif time.monotonic() >= found.good_until:
        _found[server] = found._replace(good_until=time.monotonic() + _RETRY_AFTER)
        database = connections[tables.records_alias()]
        # Only a process's first read is made inside a caller's transaction.
        if database.in_atomic_block:
            database.on_commit(partial(_refresh, server))
        else:
            _refresh(server)
    return _found[server].pairs


def _refresh(server: Server) -> None:
    generation, good_for = registry.generation, math.inf
    pairs = _found[server].pairs if server in _found else []
    # A test's database has no jobs from an earlier deploy.
    if installations.is_needed() and registry.keeps_records():
        try:
            read = partial(sql.in_savepoint, tables.records_alias(), lambda: list(_read()))
            pairs, good_for = sql.outside_event_loop(read), _REFRESH_AFTER
        # The operation's own query will report that the database is down.
        except Exception:
            good_for = _RETRY_AFTER
    _found[server] = _Found(pairs, generation, time.monotonic() + good_for)


def _read() -> Iterator[tuple[str, str]]:
    installations.lock_if_sqlite()
    all_options = [declaration.options for declaration in registry.declarations()]
    for queue in checkpoints.queues():
        tasks = {options.name for options in all_options if queue not in options.names_by_queue()}
        if not tasks:
            continue
        keyed = lost_jobs.records(queue).filter(state__in=UNFINISHED_STATES).exclude(key="")
        # Read one row at a time, in the index's order, since a task may have a million.
        names = keyed.order_by("task").values_list("task", flat=True)
        while task := names.filter(task__in=tasks).first():
            tasks.remove(task)
            yield task, queue
