"""`delayq stats`: each queue's figures, and what else an operator should know of it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from ..broker import get_store
from ..core import registry
from ..core.conf import get_config
from ..core.job import QueueStats
from ..core.text import counted, duration
from ..db import pairing
from ..db.audit import lost_jobs
from ..db.outbox import aliases
from ..db.outbox.relay import count_unsent
from ..engine.recovery import inherited_jobs
from ..exceptions import ForeignRedis
from .console import Console
from .output import table

_DEPTHS = ("scheduled", "waiting", "ready", "running", "dead")

Queues = Mapping[str, QueueStats]


def print_once(console: Console, *, as_json: bool) -> None:
    queues = read()
    if as_json:
        console.stdout.write(json.dumps(figures(queues), indent=2))
        return
    console.stdout.write("\n".join(lines(queues)))
    for warning in warnings(queues):
        console.stderr.write(warning)


def read() -> Queues:
    return {name: get_store(name).stats() for name in registry.queue_names()}


def figures(queues: Queues) -> dict[str, Any]:
    return {name: asdict(stats) for name, stats in queues.items()}


def lines(queues: Queues) -> Iterator[str]:
    rows = [["queue", *_DEPTHS, "lag"]]
    for name, stats in queues.items():
        depths = (f"{getattr(stats, state):,}" for state in _DEPTHS)
        title = f"{name} (paused)" if stats.paused else name
        rows.append([title, *depths, duration(stats.lag) if stats.ready or stats.lag else "-"])
    return table(rows)


def warnings(queues: Queues) -> Iterator[str]:
    for name, stats in queues.items():
        if stats.dropped_events:
            yield (
                f"The queue {name} has dropped {counted(stats.dropped_events, 'audit event')}. "
                "Keep a worker running that can reach the database, or raise "
                'DELAYQ["AUDIT_BACKLOG"].'
            )
    # The depths are Redis's, and are worth showing whatever the database does.
    with suppress(Exception):
        try:
            pairing.require()
        except ForeignRedis as refusal:
            yield str(refusal)
        if reminder := inherited_jobs.reminder():
            yield reminder
        for name in queues:
            if reminder := lost_jobs.reminder(name):
                yield reminder
            if count := sum(count_unsent(alias, name) for alias in aliases.migrated()):
                sender = "a worker" if get_config().outbox else "`manage.py delayq restore`"
                yield (
                    f"The outbox holds {counted(count, 'operation')} for the queue {name}, "
                    f"which {sender} will send."
                )
