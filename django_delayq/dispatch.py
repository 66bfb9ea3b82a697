"""Sends an operation to Redis now or, inside a transaction, once that commits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from django.db import DEFAULT_DB_ALIAS, connections

from .exceptions import DelayQError
from .jobs import StoredJob

T = TypeVar("T")


@dataclass(slots=True)
class _OnCommit:
    """Django drops this hook on a rollback, so its list of hooks is the list of what is pending."""

    send: Callable[[], object]
    new_jobs: Mapping[str, StoredJob] = field(default_factory=dict)

    def __call__(self) -> None:
        # captureOnCommitCallbacks() runs a hook and leaves it in the list.
        self.new_jobs = {}
        self.send()


def in_transaction() -> bool:
    database = connections[DEFAULT_DB_ALIAS]
    if database.in_atomic_block:
        return True
    if database.connection is not None and not database.autocommit:
        raise DelayQError(
            "Autocommit is off, so Django cannot tell when this transaction commits. "
            "Use transaction.atomic() instead."
        )
    return False


def on_commit(send: Callable[[], object], new_jobs: Mapping[str, StoredJob] | None = None) -> None:
    connections[DEFAULT_DB_ALIAS].on_commit(_OnCommit(send, new_jobs or {}))


def now_or_on_commit(send: Callable[[], T], meanwhile: T) -> T:
    if not in_transaction():
        return send()
    on_commit(send)
    return meanwhile


def pending_job(job_id: str) -> StoredJob | None:
    """The job, if this thread's open transaction enqueued it."""
    for _, hook, _ in connections[DEFAULT_DB_ALIAS].run_on_commit:
        if isinstance(hook, _OnCommit) and job_id in hook.new_jobs:
            return hook.new_jobs[job_id]
    return None
