"""Looks up jobs and commands that are still in the outbox."""

from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

from django.db import connections

from ...broker import Cancel, Command, Deliveries, Discard, Enqueue, Replay, Target, get_server
from ...core import ids
from ...core.job import StoredJob
from ...exceptions import BrokerUnavailable
from .. import sql
from . import aliases, on_commit
from .operations import Row
from .sender import merged
from .table import OutboxTable

_LATEST = 20


def job(queue: str, token: str, *, sent_too: bool = False) -> StoredJob | None:
    """Find a job that is committed and, unless `sent_too`, that Redis is not known to have."""
    read = _latest(queue, ids.partition_of_token(token), enqueuing=token)
    for row in _in_all_outboxes(read) if sent_too else _without_receipts(queue, read):
        if row.operation and token in row.operation.tokens:
            return row.operation.pending_job(token, row.called_micros / 1e6)
    return None


class PendingHolder(NamedTuple):
    """A pending job that will take a key. If it `yields`, a holder in Redis keeps the key."""

    job: StoredJob
    yields: bool


def holder(queue: str, key: Target) -> PendingHolder | None:
    partition = ids.partition_of_key(key.token_or_key)
    own = merged(list(on_commit.uncommitted(alias)) for alias in connections)
    found, holder_stays = None, True
    for row in _unsent(queue, partition) + [row for row in own if row.partition == partition]:
        if not (operation := row.operation) or operation.queue != queue:
            continue
        command, target = operation.command, operation.target or Target("")
        is_on_key = target.token_or_key == key.token_or_key and key.names[0] in target.names
        match command:
            case Cancel() if is_on_key:
                found, holder_stays = None, False
            case Cancel() if found and found.token == target.token_or_key:
                found = None
            case Enqueue(on_conflict="keep") if is_on_key:
                found = found or operation.pending_job(operation.tokens[0], row.called_micros / 1e6)
            case Enqueue() if is_on_key:
                found = operation.pending_job(operation.tokens[0], row.called_micros / 1e6)
                holder_stays = False
    return PendingHolder(found, holder_stays) if found else None


def commands(
    queue: str, partitions: Collection[str], *, uncommitted_too: bool
) -> defaultdict[str, list[Command]]:
    """By partition, what Redis has yet to apply, in order. Each has at most one dead letter."""

    def read(alias: str) -> list[Row]:
        limit = _LATEST * len(partitions)
        return OutboxTable(alias, queue).of_partitions(partitions, limit, sent_too=True) or []

    rows = _without_receipts(queue, read)
    if uncommitted_too:
        rows += merged(list(on_commit.uncommitted(alias)) for alias in connections)
    found: defaultdict[str, list[Command]] = defaultdict(list)
    for row in rows:
        if not row.operation or row.operation.queue != queue:
            continue
        match row.operation.command:
            case Replay(requests):
                for request in requests:
                    found[ids.partition_of_token(request[0])].append(Replay([request]))
            case Discard(letters):
                for letter in letters:
                    found[ids.partition_of_token(letter[0])].append(Discard([letter]))
            case command:
                found[row.partition].append(command)
    return found


def _unsent(queue: str, partition: str) -> list[Row]:
    return _without_receipts(queue, _latest(queue, partition))


def _latest(queue: str, partition: str, enqueuing: str = "") -> Callable[[str], list[Row]]:
    return lambda alias: OutboxTable(alias, queue).latest(partition, _LATEST, enqueuing)


def _in_all_outboxes(read: Callable[[str], list[Row]]) -> list[Row]:
    return merged(sql.outside_event_loop(lambda: aliases.in_each(read)))


def _without_receipts(queue: str, read: Callable[[str], list[Row]]) -> list[Row]:
    rows, server = _in_all_outboxes(read), get_server()
    with suppress(BrokerUnavailable):
        sent = Deliveries(server, queue, server.breaker).receipts([row.token for row in rows])
        return [row for row in rows if row.token not in sent]
    return rows
