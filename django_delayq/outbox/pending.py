"""Jobs that are still in the outbox, for those who ask about them."""

from contextlib import suppress

from django.db import connections

from .. import ids
from ..broker import Batch, Cancel, Deliveries, Subject, get_server
from ..exceptions import BrokerUnavailable
from ..jobs import StoredJob
from . import commits, databases
from .courier import merged
from .operations import Row
from .table import Table

_LATEST = 20


def job(queue: str, token: str) -> StoredJob | None:
    """The job, if it is committed and Redis is not known to have it."""
    for row in _unsent(queue, ids.group_of_token(token), containing=token):
        if row.operation and token in row.operation.tokens:
            return row.operation.pending_job(token, row.called / 1e6)
    return None


def holder(queue: str, subject: Subject) -> tuple[StoredJob | None, bool]:
    """The pending job that is to get a key, and whether it yields to a holder in Redis."""
    group = ids.group_of_key(subject.token_or_key)
    own = merged(list(commits.uncommitted(alias)) for alias in connections)
    found, yields = None, True
    for row in _unsent(queue, group) + [row for row in own if row.group == group]:
        operation = row.operation
        if not operation or operation.queue != queue or not (target := operation.subject):
            continue
        on_key = target.token_or_key == subject.token_or_key and subject.names[0] in target.names
        if isinstance(operation.change, Cancel):
            if on_key or (found and found.token == target.token_or_key):
                found, yields = None, yields and not on_key
        elif on_key and isinstance(operation.change, Batch):
            keeps = operation.change.on_conflict == "keep"
            if not (keeps and found):
                found = operation.pending_job(operation.tokens[0], row.called / 1e6)
                yields = yields and keeps
    return found, yields


def _unsent(queue: str, group: str, containing: str = "") -> list[Row]:
    def read(alias: str) -> list[Row]:
        return Table(alias, queue).latest(group, _LATEST, containing)

    rows = merged(databases.off_the_loop(lambda: databases.read_each(read)))
    server = get_server()
    with suppress(BrokerUnavailable):
        sent = Deliveries(server, queue, server.breaker).receipts([row.token for row in rows])
        return [row for row in rows if row.token not in sent]
    return rows
