"""Sends a caller's own row from memory, if one cheap read shows that nothing must go before it.

That is the usual case. Everything else is left to `sender`, which reads the whole partition.
"""

from functools import partial

from ...broker import Deliveries, ReadSnapshot, Receipt, Refused, get_server, monotonic
from .. import pairing
from . import table
from .operations import Row
from .snapshots import use_of


def send(row: Row) -> Receipt | None:
    """Deliver a row after its commit. Returns None if it still needs an `OutboxSender`."""
    operation = row.operation
    # An ordered job's place is in its stored row.
    if operation is None or operation.is_ordered or operation.former_queues:
        return None
    use = use_of(operation.queue, row.partition)
    # A partition that this process has sent before may well have rows left.
    if use.sends:
        return None
    use.sends = 1
    paired = pairing.before_sending()
    if paired and paired.inherited:
        return None
    read_at, read = monotonic(), partial(table.checkpoint_if_alone, row, operation.queue)
    checkpoint = table.if_beside_checkpoint(row.database, read)
    if checkpoint is None or checkpoint.has_lost_jobs or checkpoint.is_mending:
        return None
    server, snapshot = get_server(), ReadSnapshot(read_at, checkpoint.position)
    try:
        receipts = Deliveries(server, operation.queue, server.breaker).deliver(
            [[row.step()]], snapshot
        )
    except Refused:
        return None
    return receipts.get(row.token)
