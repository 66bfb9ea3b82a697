"""Takes a group's committed rows to Redis: all of them, in order, and onto the right jobs."""

import heapq
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple, TypeVar

from django.db.models import Q

from .. import ids, tables
from ..audit import checkpoints, losses, spent
from ..audit.checkpoints import Standing
from ..broker import (
    Basis,
    Deliveries,
    Lineage,
    Position,
    Receipt,
    Refused,
    Runner,
    Step,
    Verdict,
    get_server,
)
from ..exceptions import BrokerUnavailable
from ..wording import database_trouble
from . import chains, databases, lost
from .notices import notice
from .operations import Row
from .table import Table

T = TypeVar("T")

_TRIES = 6
# Up to this many rows of a group are simply sent again. Beyond, those that were sent are marked.
_FEW = 16
_PAGE = 100


class _Load(NamedTuple):
    rows: list[Row]
    expected: Sequence[str] = ()  # the tokens of earlier rows, which Redis must still know


class Courier:
    """For one errand to one queue. `receipts` has those of every row that Redis is known to have.

    An outbox that cannot be read is passed over, unless it is the `required` one.
    """

    def __init__(
        self, queue: str, runner: Runner | None = None, required: str | None = None
    ) -> None:
        self.receipts: dict[str, Receipt] = {}
        self.applied = 0  # how many rows were news to Redis
        self.met_spent_rows = False
        self._queue = queue
        self._runner = runner
        self._required = required
        self._deliveries = Deliveries(get_server(), queue, runner)
        self._looks_elsewhere = True

    def send_new(self, row: Row, since: float) -> None:
        """Send a row that nothing can precede, and that was not committed before `since`."""
        assert row.operation is not None
        try:
            self._keep(self._deliveries.deliver([self._steps([row])], Basis(since)))
        except Refused:
            self.send([row.group])

    def send(self, groups: Collection[str]) -> None:
        def read_few() -> _Load | None:
            found = self._read(lambda table: table.of_groups(groups, _FEW + 2 * len(groups)))
            whole = [rows for rows in found if rows is not None]
            return _Load(merged(whole)) if len(whole) == len(found) else None

        if self._carry(read_few) is not None:
            return
        for group in groups:
            if len(groups) > 1:
                self.send([group])
            else:
                self._send_many(group)

    def receipt(self, token: str) -> Receipt | None:
        """Asks Redis if this errand did not come by the row, which another then has sent."""
        return self.receipts.get(token) or self._deliveries.receipts([token]).get(token)

    def _send_many(self, group: str) -> None:
        setbacks = 0
        while setbacks < _TRIES:
            load = self._carry(partial(self._next_page, group))
            assert load is not None
            if not all(token in self.receipts for token in load.expected):
                # Redis has lost some of the rows that are marked as sent.
                self._read(lambda table: table.mark_unsent(group))
                self.receipts.clear()
                setbacks += 1
                continue
            self._read(partial(self._mark_sent, load.rows))
            if len(load.rows) < _PAGE or load.rows[-1].token not in self.receipts:
                return
            if self._next_page(group).rows[:1] == load.rows[:1]:
                return

    def _next_page(self, group: str) -> _Load:
        # The unsent rows first: one that is marked meanwhile then still precedes the last mark.
        rows = merged(self._read(lambda table: table.first_unsent(group, _PAGE)))[:_PAGE]
        expected = [token for token in self._read(lambda table: table.last_sent(group)) if token]
        for token in expected:
            self.receipts.pop(token, None)
        return _Load(rows, expected)

    def _mark_sent(self, rows: list[Row], table: Table) -> None:
        table.mark_sent(
            {
                row.id: self.receipts[row.token].micros
                for row in rows
                if row.database == table.alias and row.token in self.receipts
            }
        )

    def _read(self, read: Callable[[Table], T]) -> list[T]:
        return databases.read_each(lambda alias: read(Table(alias, self._queue)), self._required)

    def _carry(self, read: Callable[[], _Load | None]) -> _Load | None:
        """Deliver what `read` finds, and read again whenever Redis doubts that it still holds."""
        foreign_epoch = "-"
        for _ in range(_TRIES):
            read_at = time.monotonic()
            load = read()
            if load is None or not (load.rows or load.expected):
                return load
            try:
                rows, position, lost_jobs = self._consult_records(load.rows, foreign_epoch)
                basis = Basis(read_at, position, foreign_epoch)
                for script in chains.in_scripts(self._chains(rows, load.expected, lost_jobs)):
                    self._keep(self._deliveries.deliver(script, basis))
                return load
            except Refused as refusal:
                if refusal.reason == Verdict.BEHIND:
                    break
                if refusal.reason == Verdict.FOREIGN:
                    foreign_epoch = refusal.epoch
        raise BrokerUnavailable(
            f"Redis has lost its last writes to the queue {self._queue}, and takes no operation "
            "until a worker or `manage.py delayq restore` has put them back."
        )

    def _consult_records(
        self, rows: list[Row], foreign_epoch: str
    ) -> tuple[list[Row], Position, dict[str, list[Step]]]:
        """After the rows were read, so that it covers every row which was deleted by then."""
        alias = tables.records_alias()
        try:
            with databases.harmless(alias):
                standing = checkpoints.read(self._queue)
                if standing.is_mending:
                    raise Refused(Verdict.BEHIND, "-")
                if apart := [row.token for row in rows if row.database != alias]:
                    gone = spent.among(apart)
                    self.met_spent_rows |= bool(gone)
                    rows = [row for row in rows if row.token not in gone]
                return rows, standing.position, _lost_jobs(rows, standing, foreign_epoch)
        except Refused:
            raise
        except Exception as error:
            notice(
                "Cannot read the records, so operations go to Redis without a look at whether it "
                "has lost jobs. %s",
                database_trouble(error),
            )
            return rows, Position(), {}

    def _chains(
        self, rows: list[Row], expected: Sequence[str], lost_jobs: dict[str, list[Step]]
    ) -> list[list[Step]]:
        by_group = defaultdict(list)
        for row in rows:
            by_group[row.group].append(row)
        first = [Step(token) for token in expected]
        return [
            [*first, *lost_jobs.get(group, ()), *self._steps(of_group)]
            for group, of_group in by_group.items()
        ] or [first]

    def _steps(self, rows: list[Row]) -> list[Step]:
        steps = []
        for token, database, group, _, operation, row_id in rows:
            if operation is None:
                notice(
                    "Row %d in the outbox of the database %r cannot be read, and holds back later "
                    "operations on its job or key. Upgrade django-delayq, or delete the row.",
                    row_id,
                    database,
                    level=logging.ERROR,
                )
                break
            for queue in operation.elsewhere if self._looks_elsewhere else ():
                courier = Courier(queue, self._runner, self._required)
                courier._looks_elsewhere = False
                courier.send([group])
            steps.append(Step(token, operation.resolved(), f"{group} {database}", operation.origin))
        return steps

    def _keep(self, receipts: dict[str, Receipt]) -> None:
        self.receipts.update(receipts)
        self.applied += sum(new for name, (_, _, new) in receipts.items() if not lost.is_name(name))


def merged(outboxes: Iterable[list[Row]]) -> list[Row]:
    """Ids give the order within a database. Between two, only the callers' clocks can."""
    return list(heapq.merge(*outboxes, key=attrgetter("called")))


def _lost_jobs(rows: list[Row], standing: Standing, foreign_epoch: str) -> dict[str, list[Step]]:
    """By group, the steps that put back the lost jobs which the rows are meant to act on."""
    is_news = foreign_epoch not in ("-", standing.position.epoch)
    if not is_news and not standing.has_lost_jobs:
        return {}
    candidates = losses.noted(standing.queue)
    if is_news:
        candidates = losses.revealed(standing, Lineage(Verdict.FOREIGN, Position(foreign_epoch)))

    by_id, by_key = {}, {}
    for row in rows:
        match row.operation and row.operation.subject:
            case (token, []):
                by_id[ids.join(standing.queue, token)] = row.group
            case (key, names):
                by_key.update({(name, key): row.group for name in names})
    found = defaultdict(list)
    for record in candidates.filter(Q(pk__in=by_id) | Q(key__in={key for _, key in by_key})):
        if group := by_id.get(record.job_id) or by_key.get((record.task, record.key)):
            found[group].append(record)
    # Once the checkpoint has moved on, an unfinished record no longer means a lost job.
    if is_news and checkpoints.read(standing.queue) != standing:
        raise Refused("stale", foreign_epoch)
    return {group: lost.steps(records) for group, records in found.items()}
