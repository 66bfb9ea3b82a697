"""What this thread's open transactions have yet to commit.

Django drops a hook when its atomic() block is rolled back, so its list of hooks is the list of
that. Other rollbacks leave the hook behind, so a hook's call is no proof that its rows exist.
"""

from collections.abc import Callable, Iterator, Sequence
from weakref import WeakValueDictionary

from django.db import connections

from ..exceptions import DelayQError
from ..jobs import StoredJob
from .operations import Row

_adding: WeakValueDictionary[str, "Hook"] = WeakValueDictionary()  # by the new jobs' tokens


class Hook:
    """Calls `send` on commit."""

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
            _adding.update(dict.fromkeys(row.operation.tokens if row.operation else (), self))
        connections[self.alias].on_commit(self)


def in_transaction(alias: str) -> bool:
    database = connections[alias]
    if database.in_atomic_block:
        return True
    if database.connection is not None and not database.autocommit:
        raise DelayQError(
            "Autocommit is off, so Django cannot tell when this transaction commits. "
            "Use transaction.atomic() instead."
        )
    return False


def uncommitted(alias: str) -> Iterator[Row]:
    for _, hook, _ in connections[alias].run_on_commit:
        if isinstance(hook, Hook):
            yield from hook.rows


def uncommitted_job(token: str) -> StoredJob | None:
    hook = _adding.get(token)
    if not hook or not any(entry[1] is hook for entry in connections[hook.alias].run_on_commit):
        return None
    for row in hook.rows:
        if row.operation and token in row.operation.tokens:
            return row.operation.pending_job(token, row.called / 1e6)
    return None
