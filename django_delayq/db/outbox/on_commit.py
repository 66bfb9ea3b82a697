"""The commit hook, which calls back into engine/submit.py, and this thread's uncommitted rows.

Django drops an on_commit() hook when its atomic() block rolls back, so its list of hooks is the
list of uncommitted rows. savepoint_rollback() leaves the hook, so its rows may still be gone.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from weakref import WeakValueDictionary

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from ...core import runtime
from ...core.job import StoredJob
from ...exceptions import DelayQError
from .operations import Row

_adding: WeakValueDictionary[str, "CommitHook"] = WeakValueDictionary()  # by the new jobs' tokens


class CommitHook:
    """An on_commit() callback that calls `send`, and lists the rows until then."""

    def __init__(self, alias: str, rows: Sequence[Row], send: Callable[[], object]) -> None:
        self.alias = alias
        self.rows = rows
        self._send = send

    def __call__(self) -> None:
        # captureOnCommitCallbacks() runs a hook and leaves it in the list.
        self.rows = ()
        self._send()

    def register(self) -> None:
        for row in self.rows:
            for token in row.operation.tokens if row.operation else ():
                _adding[token] = self
        connections[self.alias].on_commit(self)


def is_only_in_test_case(database: BaseDatabaseWrapper) -> bool:
    """Whether the innermost atomic() is a TestCase's, by the flag that durable=True checks."""
    blocks = database.atomic_blocks
    return bool(blocks) and getattr(blocks[-1], "_from_testcase", False)


def is_open(alias: str) -> bool:
    """Whether an atomic() block has yet to commit."""
    return _is_open(connections[alias])


def _is_open(database: BaseDatabaseWrapper) -> bool:
    return database.in_atomic_block and not (
        runtime.current.ignores_test_transaction and is_only_in_test_case(database)
    )


def in_transaction(alias: str) -> bool:
    database = connections[alias]
    if database.in_atomic_block:
        return _is_open(database)
    if database.connection is not None and not database.autocommit:
        raise DelayQError(
            "Autocommit is off, so Django cannot tell when this transaction commits. "
            "Use transaction.atomic() instead."
        )
    return False


def uncommitted(alias: str) -> Iterator[Row]:
    for _, hook, _ in connections[alias].run_on_commit:
        if isinstance(hook, CommitHook):
            yield from hook.rows


def uncommitted_among(tokens: Iterable[str]) -> set[str]:
    """The tokens of jobs that this thread has yet to commit, in one pass over the hooks at most."""
    hooks = {token: hook for token in tokens if (hook := _adding.get(token)) and hook.rows}
    missing = set(hooks.values())
    for alias in {hook.alias for hook in missing}:
        for _, registered, _ in reversed(connections[alias].run_on_commit):
            if isinstance(registered, CommitHook):
                missing.discard(registered)
            if not missing:
                break
    return {token for token, hook in hooks.items() if hook not in missing}


def uncommitted_job(token: str) -> StoredJob | None:
    if not uncommitted_among([token]):
        return None
    for row in _adding[token].rows:
        if row.operation and token in row.operation.tokens:
            return row.operation.pending_job(token, row.called_micros / 1e6)
    return None
