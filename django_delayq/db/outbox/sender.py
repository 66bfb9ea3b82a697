"""Sends a partition's committed rows to Redis, in order, restoring lost jobs that they act on.

A partition usually has few rows, and all are sent each time, since Redis skips those that it has a
receipt for. Where rows pile up or are large, they are marked as sent, and only the latest of them
is checked: if Redis still has that one, it has the others.
"""

import heapq
import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple, TypeVar

from django.db import connections

from ...broker import (
    Deliveries,
    DeliveryStep,
    Enqueue,
    Position,
    ReadSnapshot,
    Receipt,
    Refused,
    ScriptRunner,
    SyncStatus,
    get_server,
    monotonic,
)
from ...core.text import describe_error
from ...exceptions import BrokerUnavailable
from .. import pairing, sql, tables
from ..audit import checkpoints, lost_jobs, outbox_cleanup
from ..audit.checkpoints import CheckpointState
from ..throttled_log import log_throttled
from . import aliases, inherited, restore_steps, sender_batches
from .operations import Row
from .snapshots import PgSnapshot, SendCursor, use_of
from .table import OutboxTable, if_beside_checkpoint

T = TypeVar("T")

_TRIES = 6
_FEW = 16
_PAGE = 100
# Sending more bytes than this again costs more than marking their rows as sent.
_LARGE_BYTES = 32 * 1024


class _Loaded(NamedTuple):
    rows: list[Row]
    expected: Sequence[str] = ()  # the tokens of earlier rows, which Redis must still know
    checkpoint: CheckpointState | None = None  # set if the same query has read it
    snapshots: Mapping[str, PgSnapshot] = {}
    more_follow: bool = False  # whether the partition may have later rows


class _Checked(NamedTuple):
    rows: list[Row]  # without the spent ones, whose effect is in the records already
    position: Position | None
    restores: dict[str, list[DeliveryStep]]  # by partition


class OutboxSender:
    """Sends rows to one queue. Make a new one for each call or pass.

    `receipts` has the receipt of every row that Redis is known to have. An outbox that cannot be
    read is skipped, unless it is in the database `alias`. `recheck_sent` resends rows marked sent.
    """

    def __init__(
        self,
        queue: str,
        alias: str | None,
        runner: ScriptRunner | None = None,
        *,
        with_former_queues: bool = True,
        recheck_sent: bool = False,
    ) -> None:
        self.receipts: dict[str, Receipt] = {}
        self.applied = 0  # how many rows Redis had not applied before
        self.found_spent_rows = False
        self._ordered: dict[str, int] = {}  # the call times of the rows that add ordered jobs
        self._queue = queue
        self._alias = alias
        self._runner = runner
        self._with_former_queues = with_former_queues
        self._recheck_sent = recheck_sent
        self._deliveries = Deliveries(get_server(), queue, runner)

    def send(self, partitions: Collection[str]) -> None:
        if len(partitions) == 1 and self._is_busy(*partitions):
            self._send_in_pages(*partitions)
        elif (loaded := self._deliver(partial(self._all_if_few, partitions))) is not None:
            repeated = [row for row in loaded.rows if self._was_repeated(row)]
            if sum(map(_size, repeated)) > _LARGE_BYTES:
                self._in_each_outbox(partial(self._mark_sent, loaded.rows))
        elif len(partitions) == 1:
            self._send_in_pages(*partitions)
        else:
            for partition in partitions:
                self.send([partition])

    @property
    def unsent_ordered(self) -> list[int]:
        """The call times, in microseconds, of the rows of ordered jobs that Redis did not take."""
        return [called for token, called in self._ordered.items() if token not in self.receipts]

    def ask_for_receipts(self, tokens: Iterable[str]) -> None:
        """Fetch the receipts of rows that `send` missed because another process sent them."""
        missing = [token for token in tokens if token not in self.receipts]
        self.receipts.update(self._deliveries.receipts(missing))

    def _in_each_outbox(self, action: Callable[[OutboxTable], T]) -> list[T]:
        return aliases.in_each(lambda alias: action(OutboxTable(alias, self._queue)), self._alias)

    def _is_busy(self, partition: str) -> bool:
        """Count this send. After many, resume from a cursor to skip PostgreSQL's dead rows."""
        if self._recheck_sent or not self._alias or connections[self._alias].vendor != "postgresql":
            return False
        use = use_of(self._queue, partition)
        use.sends += 1
        return use.sends > _FEW

    def _was_repeated(self, row: Row) -> bool:
        return row.token in self.receipts and not self.receipts[row.token].is_new

    def _all_if_few(self, partitions: Collection[str]) -> _Loaded | None:
        is_simple = len(partitions) == 1 and not self._recheck_sent
        if is_simple and (loaded := self._in_one_query(*partitions)):
            return loaded
        limit, sent_too = _FEW + 2 * len(partitions), self._recheck_sent
        found = self._in_each_outbox(
            lambda rows: rows.of_partitions(partitions, limit, sent_too=sent_too)
        )
        whole = [rows for rows in found if rows is not None]
        return _Loaded(merged(whole)) if len(whole) == len(found) else None

    def _in_one_query(self, partition: str) -> _Loaded | None:
        if self._alias is None:
            return None
        read = OutboxTable(self._alias, self._queue).of_partition_with_checkpoint
        found = if_beside_checkpoint(self._alias, partial(read, partition, _FEW))
        return found and _Loaded(found[0], checkpoint=found[1])

    def _send_in_pages(self, partition: str) -> None:
        use = use_of(self._queue, partition)
        partial_losses, last_page, cursor = 0, None, None if self._recheck_sent else use.cursor
        while partial_losses < _TRIES:
            loaded = self._deliver(partial(self._next_page, partition, cursor))
            assert loaded is not None
            if cursor and not self._has_all(loaded.expected):
                # Usually the cursor's receipt has just expired, so start again without the cursor.
                use.sends, use.cursor, cursor = 0, None, None
                continue
            if not self._has_all(loaded.expected):
                self._in_each_outbox(lambda table: table.mark_unsent(partition))
                self.receipts.clear()
                partial_losses, last_page = partial_losses + 1, None
                continue
            self._in_each_outbox(partial(self._mark_sent, loaded.rows))
            page = [row.token for row in loaded.rows]
            # The same page again means that it could not be marked as sent.
            if not self._has_all(page) or page == last_page:
                return
            if not loaded.more_follow:
                use.cursor = self._cursor([*loaded.expected, *page], loaded.snapshots)
                return
            last_page = page

    def _next_page(self, partition: str, cursor: SendCursor | None) -> _Loaded:
        known, micros, since = cursor or SendCursor("", 0, {})
        # Read the unsent rows first, so that `last_sent` covers any that is sent meanwhile.
        found = self._in_each_outbox(
            lambda rows: (rows.alias, *rows.first_unsent(partition, _PAGE, since.get(rows.alias)))
        )
        last = self._in_each_outbox(lambda table: table.last_sent(partition, micros))
        expected = list(filter(None, [known, *last]))
        for token in expected:
            self.receipts.pop(token, None)
        page = merged(rows for _, rows, _ in found)[:_PAGE]
        snapshots = {alias: snapshot for alias, _, snapshot in found if snapshot}
        return _Loaded(page, expected, snapshots=snapshots, more_follow=len(page) == _PAGE)

    def _cursor(self, sent: list[str], snapshots: Mapping[str, PgSnapshot]) -> SendCursor | None:
        if not sent or not snapshots:
            return None
        last = max(reversed(sent), key=lambda token: self.receipts[token].micros)
        return SendCursor(last, self.receipts[last].micros, snapshots)

    def _has_all(self, tokens: Iterable[str]) -> bool:
        return all(token in self.receipts for token in tokens)

    def _mark_sent(self, rows: list[Row], table: OutboxTable) -> None:
        own = (row for row in rows if row.database == table.alias and row.token in self.receipts)
        table.mark_sent({row.id: self.receipts[row.token].micros for row in own})

    def _deliver(self, read: Callable[[], _Loaded | None]) -> _Loaded | None:
        """Deliver the rows that `read` finds, and read again if Redis refuses the read as stale."""
        epoch_after_loss, status = None, None
        for _ in range(_TRIES):
            paired = pairing.before_sending()
            read_at = monotonic()
            loaded = read()
            if loaded is None or not (loaded.rows or loaded.expected):
                return loaded
            try:
                checked = self._check_records(loaded, epoch_after_loss)
                self._ordered.update(
                    (row.token, row.called_micros)
                    for row in checked.rows
                    if row.operation and row.operation.is_ordered
                )
                self._send_former_queues(checked.rows)
                if paired and paired.inherited:  # This database is a copy, with another's jobs.
                    inherited.keep_changes(self._queue, checked.rows)
                read_snapshot = ReadSnapshot(read_at, checked.position, epoch_after_loss)
                for script in sender_batches.in_scripts(_chains(checked, loaded)):
                    self._add_receipts(self._deliveries.deliver(script, read_snapshot))
                return loaded
            except Refused as refusal:
                if (status := refusal.status) is SyncStatus.PARTIAL_LOSS:
                    break
                if status is SyncStatus.TOTAL_LOSS:
                    epoch_after_loss = refusal.epoch
                    # Perhaps Redis lost nothing, and the database was swapped for a copy.
                    pairing.forget()
        if status is SyncStatus.DATABASE_BEHIND:
            raise BrokerUnavailable(
                f"The database has gone back in time, so the queue {self._queue} takes no "
                "operation until a worker or `manage.py delayq restore` has reconciled the two."
            )
        raise BrokerUnavailable(
            f"Redis has lost its last writes to the queue {self._queue}, and takes no operation "
            "until a worker or `manage.py delayq restore` has put them back."
        )

    def _check_records(self, loaded: _Loaded, epoch_after_loss: str | None) -> _Checked:
        """Drop the spent rows, and find the lost jobs that the others act on."""
        # This must follow the read of the rows. The audit writer swaps a row for a record in one
        # commit, so in the other order a job could be missed in both tables.
        alias, rows = tables.records_alias(), loaded.rows

        def check() -> _Checked:
            checkpoint = loaded.checkpoint or checkpoints.read(self._queue)
            if checkpoint.is_mending:  # A worker is still restoring lost jobs.
                raise Refused(SyncStatus.PARTIAL_LOSS)
            spent = outbox_cleanup.spent_among([row.token for row in rows if row.database != alias])
            self.found_spent_rows |= bool(spent)
            live = [row for row in rows if row.token not in spent]
            restores = restore_steps.steps_before(
                live, checkpoint, epoch_after_loss, more_follow=loaded.more_follow
            )
            return _Checked(live, checkpoint.position, restores)

        try:
            return sql.in_savepoint(alias, check)
        except Refused:
            raise
        except Exception as error:
            log_throttled(
                "Cannot read the records, so operations go to Redis without a look at whether it "
                "has lost jobs. %s",
                describe_error(error),
            )
            return _Checked(rows, None, {})

    def _send_former_queues(self, rows: list[Row]) -> None:
        """Send the partition in the task's former queues first, where a job may hold the key."""
        for row in rows if self._with_former_queues else ():
            for queue in row.operation.former_queues if row.operation else ():
                sender = OutboxSender(queue, self._alias, self._runner, with_former_queues=False)
                sender.send([row.partition])

    def _add_receipts(self, receipts: dict[str, Receipt]) -> None:
        self.receipts.update(receipts)
        self.applied += sum(
            receipt.is_new and not lost_jobs.job_of_step(self._queue, name)
            for name, receipt in receipts.items()
        )


def merged(outboxes: Iterable[list[Row]]) -> list[Row]:
    """Merge several outboxes' rows: by id within a database, and by call time between databases."""
    return list(heapq.merge(*outboxes, key=attrgetter("called_micros")))


def _size(row: Row) -> int:
    command = row.operation and row.operation.command
    return sum(len(payload) for _, payload in command.jobs) if isinstance(command, Enqueue) else 0


def _chains(checked: _Checked, loaded: _Loaded) -> list[sender_batches.Chain]:
    by_partition = defaultdict(list)
    for row in checked.rows:
        by_partition[row.partition].append(row)
    first = [DeliveryStep(token) for token in loaded.expected]
    whole = [
        [*first, *_with_restores(_steps(rows), checked.restores.get(partition, []))]
        for partition, rows in by_partition.items()
    ]
    return [
        sender_batches.unfinished(each) if loaded.more_follow else each for each in whole or [first]
    ]


def _with_restores(steps: list[DeliveryStep], restores: list[DeliveryStep]) -> list[DeliveryStep]:
    """Put the restores first, except that a job's restore follows the row that enqueues the job.

    A job has both if Redis evicted that row's receipt. If such a job were restored first, an
    earlier row with the same key would replace it.
    """
    if not restores:
        return steps
    by_token = {step.name.partition("/")[0]: step for step in restores}
    chain = []
    for step in steps:
        jobs = step.command.jobs if isinstance(step.command, Enqueue) else ()
        chain += [step, *(by_token.pop(token) for token, _ in jobs if token in by_token)]
    return [*by_token.values(), *chain]


def _steps(rows: list[Row]) -> list[DeliveryStep]:
    steps = []
    for row in rows:
        if row.operation is None:
            log_throttled(
                "Row %d in the outbox of the database %r cannot be read, and holds back later "
                "operations on its job or key. Upgrade django-delayq, or delete the row.",
                row.id,
                row.database,
                level=logging.ERROR,
            )
            break
        steps.append(row.step())
    return steps
