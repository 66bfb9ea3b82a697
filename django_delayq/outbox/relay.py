"""Sends the rows that their callers did not: Redis was out of reach, or they died, or it forgot."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

from ..audit import spent
from ..broker import Deliveries, Runner, get_server
from ..exceptions import BrokerError, BrokerUnavailable
from .courier import Courier
from .notices import notice
from .table import Entry, Table

_PAGE = 500
_GROUPS = 50


@dataclass(slots=True)
class Relayed:
    sent: int = 0
    held_back: int = 0


def relay(alias: str, queue: str, *, thorough: bool, runner: Runner | None = None) -> Relayed:
    """A `thorough` round trusts no mark, since Redis may have lost what it was sent."""
    table, relayed = Table(alias, queue), Relayed()
    for page, applied in _pages(table, Deliveries(get_server(), queue, runner), thorough):
        missing = [entry for entry in page if entry.token not in applied]
        groups = list(dict.fromkeys(entry.group for entry in missing))
        courier = Courier(queue, alias, runner)
        for start in range(0, len(groups), _GROUPS):
            _send(courier, groups[start : start + _GROUPS])
        if courier.met_spent_rows:
            spent.sweep(alias)
        # Only rows that pile up are worth a write. Others are deleted before the next round.
        if not thorough and len(page) == _PAGE:
            table.mark_sent({row.id: applied[row.token] for row in page if row.token in applied})
        relayed.sent += courier.applied
        relayed.held_back += sum(entry.token not in courier.receipts for entry in missing)
    return relayed


def _send(courier: Courier, groups: list[str]) -> None:
    """A row that Redis refuses must hold back no other group."""
    try:
        courier.send(groups)
    except BrokerUnavailable:
        raise
    except BrokerError as error:
        if len(groups) == 1:
            message = "A row of the group %r in the outbox cannot be applied. %s"
            notice(message, groups[0], error, level=logging.ERROR)
            return
        for group in groups:
            _send(courier, [group])


def count_unsent(alias: str, queue: str) -> int:
    pages = _pages(Table(alias, queue), Deliveries(get_server(), queue), thorough=True)
    return sum(entry.token not in applied for page, applied in pages for entry in page)


def _pages(
    table: Table, deliveries: Deliveries, thorough: bool
) -> Iterator[tuple[list[Entry], dict[str, int]]]:
    """Each with the microseconds at which Redis applied those of its rows that it has."""
    after = 0
    while page := table.entries(after, _PAGE, sent_too=thorough):
        receipts = deliveries.receipts([entry.token for entry in page])
        yield page, {token: receipt.micros for token, receipt in receipts.items()}
        # Rows keep coming, and the round must end.
        if len(page) < _PAGE:
            return
        after = page[-1].id
