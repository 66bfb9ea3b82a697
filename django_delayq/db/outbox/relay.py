"""Sends the rows that their callers did not, or that Redis has lost. Workers call this."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from ...broker import Deliveries, ScriptRunner, get_server
from ...exceptions import BrokerError, BrokerUnavailable
from ..audit import outbox_cleanup
from ..throttled_log import log_throttled
from .sender import OutboxSender
from .snapshots import PgSnapshot
from .table import OutboxTable, RowHeader

_PAGE = 500
_PARTITIONS = 50


@dataclass(slots=True)
class Relayed:
    sent: int = 0
    held_back: int = 0
    unsent_ordered: list[int] = field(default_factory=list)  # as in `OutboxSender`
    since: PgSnapshot | None = None  # for the next call of `relay_changes`


def relay(
    alias: str, queue: str, *, recheck_sent: bool, runner: ScriptRunner | None = None
) -> Relayed:
    """Send a queue's rows. `recheck_sent` adds those marked as sent, which Redis may have lost."""
    table = OutboxTable(alias, queue)
    pages = _pages(lambda after: table.entries(after, _PAGE, sent_too=recheck_sent))
    return _relay(table, pages, runner, recheck_sent=recheck_sent)


def relay_changes(
    alias: str, queue: str, since: PgSnapshot | None, runner: ScriptRunner | None = None
) -> Relayed:
    """Send the cancels, the reschedules, and the enqueues of keyed or ordered jobs."""
    table, snapshots = OutboxTable(alias, queue), []

    def read(after: RowHeader | None) -> list[RowHeader]:
        page, snapshot = table.changes(after, _PAGE, since)
        snapshots.append(snapshot)
        return page

    relayed = _relay(table, _pages(read), runner, recheck_sent=False)
    relayed.since = since if relayed.held_back else snapshots[0]
    return relayed


def _relay(
    table: OutboxTable,
    pages: Iterable[list[RowHeader]],
    runner: ScriptRunner | None,
    *,
    recheck_sent: bool,
) -> Relayed:
    queue, relayed = table.queue, Relayed()
    for page in pages:
        applied = _applied(queue, page, runner)
        missing = [entry for entry in page if entry.token not in applied]
        partitions = list(dict.fromkeys(entry.partition for entry in missing))
        sender = OutboxSender(queue, table.alias, runner, recheck_sent=recheck_sent)
        for start in range(0, len(partitions), _PARTITIONS):
            _send(sender, partitions[start : start + _PARTITIONS])
        if sender.found_spent_rows:
            outbox_cleanup.sweep(table.alias)
        # Mark rows as sent only if they pile up. Otherwise they are deleted before the next pass.
        if not recheck_sent and len(page) == _PAGE:
            table.mark_sent({row.id: applied[row.token] for row in page if row.token in applied})
        relayed.sent += sender.applied
        relayed.unsent_ordered += sender.unsent_ordered
        relayed.held_back += sum(entry.token not in sender.receipts for entry in missing)
    return relayed


def _send(sender: OutboxSender, partitions: list[str]) -> None:
    """Send the partitions, one by one after an error, so that a bad row blocks only its own."""
    try:
        sender.send(partitions)
    except BrokerUnavailable:
        raise
    except BrokerError as error:
        if len(partitions) == 1:
            message = "A row of the partition %r in the outbox cannot be applied. %s"
            log_throttled(message, partitions[0], error, level=logging.ERROR)
            return
        for partition in partitions:
            _send(sender, [partition])


def count_unsent(alias: str, queue: str) -> int:
    table = OutboxTable(alias, queue)
    pages = _pages(lambda after: table.entries(after, _PAGE, sent_too=True))
    return sum(len(page) - len(_applied(queue, page)) for page in pages)


def _pages(read: Callable[[RowHeader | None], list[RowHeader]]) -> Iterator[list[RowHeader]]:
    after = None
    while page := read(after):
        yield page
        # Stop at a short page, or new rows would keep the pass from ending.
        if len(page) < _PAGE:
            return
        after = page[-1]


def _applied(
    queue: str, page: list[RowHeader], runner: ScriptRunner | None = None
) -> dict[str, int]:
    """For each row that Redis has applied, by token, the microsecond at which it did."""
    receipts = Deliveries(get_server(), queue, runner).receipts([entry.token for entry in page])
    return {token: receipt.micros for token, receipt in receipts.items()}
