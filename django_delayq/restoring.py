"""Puts the jobs that Redis has lost back from their records."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from django.db.models import QuerySet

from . import registry
from .audit import checkpoints, following, losses
from .broker import (
    Basis,
    Deliveries,
    EventStream,
    Refused,
    StreamBusy,
    Verdict,
    compare,
    get_server,
)
from .exceptions import BrokerUnavailable
from .jobs import State
from .outbox import chains, databases, lost, relay, table

if TYPE_CHECKING:
    from .models import JobRecord

_PAGE = 100
_ROUNDS = 10


@dataclass(slots=True)
class Restored:
    """`jobs` counts by the state that each was put in, which is `scheduled` if it is to run."""

    jobs: Counter[State] = field(default_factory=Counter)
    operations: int = 0  # sent from the outbox


def queues() -> list[str]:
    """Also those that no task declares any more."""
    in_outboxes = (queue for alias in databases.migrated() for queue in table.all_queues(alias))
    return sorted({*registry.queue_names(), *checkpoints.queues(), *in_outboxes})


def preview(queue: str) -> Restored:
    """What a restore would do. Changes nothing."""
    server, standing = get_server(), checkpoints.read(queue)
    lineage = compare(server, queue, standing.position, only_look=True)
    records = losses.revealed(standing, lineage)
    if lineage.verdict is not Verdict.FOREIGN:
        records |= losses.records(queue).filter(pk__in=losses.noted(queue).values("pk"))
    found = Restored(
        operations=sum(relay.count_unsent(alias, queue) for alias in databases.migrated())
    )
    deliveries, after = Deliveries(server, queue), ""
    rows = records.order_by("pk").values_list("pk", "version", "state")
    while page := list(rows.filter(pk__gt=after)[: 5 * _PAGE]):
        states = {lost.name_of(job_id, version): State(state) for job_id, version, state in page}
        done = deliveries.receipts(list(states))
        found.jobs.update(_kind(state) for name, state in states.items() if name not in done)
        after = page[-1][0]
    return found


def restore(
    stream: EventStream,
    *,
    urgent_only: bool = False,
    on_progress: Callable[[Restored], object] = lambda restored: None,
) -> Restored:
    """Safe to repeat, and to run beside workers, callers and other restores."""
    queue, restored = stream.queue, Restored()
    has_relayed = urgent_only
    for _ in range(_ROUNDS):
        # A record must be as new as Redis's own events before it may overrule Redis.
        _store_events_so_far(stream)
        standing = losses.close(queue)
        if not standing.is_mending and not has_relayed:
            # A cancel that waits in the outbox must reach its job before a worker can.
            for alias in databases.migrated():
                restored.operations += relay.relay(alias, queue, thorough=True).sent
            has_relayed = True
            continue
        if not standing.is_mending and (urgent_only or not standing.has_lost_jobs):
            return restored
        try:
            for _ in _put_back(queue, standing.is_mending, restored):
                on_progress(restored)
        except Refused:
            continue
    raise BrokerUnavailable(f"Redis keeps losing writes to the queue {queue}. Try again.")


def _store_events_so_far(stream: EventStream) -> None:
    until = stream.newest()
    while True:
        try:
            return following.store_so_far(stream, until)
        except StreamBusy:
            # Getting this far means that any loss has been noted.
            if not stream.reaches_back_to(until):
                return None
            time.sleep(0.05)


def _put_back(queue: str, urgent: bool, restored: Restored) -> Iterator[None]:
    deliveries = Deliveries(get_server(), queue)
    for states in lost.STATES_IN_ORDER:
        records = losses.noted(queue).filter(loss__is_urgent=urgent, state__in=states)
        for page, basis in _pages(queue, records):
            for script in chains.in_scripts([step] for step in lost.steps(page)):
                # What is urgent holds up the workers, and they are what makes room.
                receipts = deliveries.deliver(script, basis, needs_room=not urgent).values()
                restored.jobs.update(
                    _kind(State(reply)) for _, reply, is_new in receipts if is_new and reply
                )
            yield


def _pages(queue: str, records: QuerySet["JobRecord"]) -> Iterator[tuple[list["JobRecord"], Basis]]:
    remaining = records = records.order_by("-pk")
    while True:
        read_at = time.monotonic()
        page = list(remaining[:_PAGE])
        if not page:
            return
        yield page, Basis(read_at, checkpoints.read(queue).position)
        remaining = records.filter(pk__lt=page[-1].pk)


def _kind(state: State) -> State:
    return State.SCHEDULED if state in (State.READY, State.RUNNING, State.WAITING) else state
