"""The live state of jobs, in Redis. No other package imports `redis`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..core.conf import Config, get_config
from .batching import in_batches
from .claims import MAX_BATCH, ClaimPermit, Claims, ExchangeResult
from .commands import (
    Cancel,
    Command,
    DirectEnqueue,
    Discard,
    Enqueue,
    Replay,
    ReplayRequest,
    Reschedule,
    Restore,
    Target,
)
from .connection.client import Argument, Client, Origin, ScriptRunner, Server
from .connection.clock import monotonic
from .connection.disposable import erase_test_keys, server_for
from .connection.identity import Identity
from .deliveries import Deliveries, DeliveryStep, ReadSnapshot, Receipt, Refused
from .dependencies import Dependencies, Ending, Notification, UnresolvedJob
from .event_stream import EventBatch, EventStream, StreamBusy
from .inspection import Inspection, QueueCounts
from .leases import Leases, PositionReader, Renewed
from .listings import Cursor, Listing, ListingEntry, jobs_of, merged
from .loss_check import LossCheck, Position, SyncStatus, check_for_loss
from .metrics import BINS, BOUNDS, OTHER, Bucket, MetricsStore, Period, TaskMetrics, Timing, Totals
from .ownership import Owner, Ownership
from .queue import Pauses, PauseState, QueueStore
from .rate_windows import RateWindows, Start
from .repair import Condition, Stage, find_damage, rebuild
from .schedules import Watermarks
from .server_info import ServerInfo, server_info, server_infos
from .wire import describe_limits
from .workers import Worker, WorkerProfile, WorkerRegistry

__all__ = [
    "BINS",
    "BOUNDS",
    "MAX_BATCH",
    "OTHER",
    "Argument",
    "Bucket",
    "Cancel",
    "ClaimPermit",
    "Claims",
    "Client",
    "Command",
    "Condition",
    "Cursor",
    "Deliveries",
    "DeliveryStep",
    "Dependencies",
    "DirectEnqueue",
    "Discard",
    "Ending",
    "Enqueue",
    "EventBatch",
    "EventStream",
    "ExchangeResult",
    "Identity",
    "Inspection",
    "Leases",
    "Listing",
    "ListingEntry",
    "LossCheck",
    "MetricsStore",
    "Notification",
    "Origin",
    "Owner",
    "Ownership",
    "PauseState",
    "Pauses",
    "Period",
    "Position",
    "PositionReader",
    "QueueCounts",
    "QueueStore",
    "RateWindows",
    "ReadSnapshot",
    "Receipt",
    "Refused",
    "Renewed",
    "Replay",
    "ReplayRequest",
    "Reschedule",
    "Restore",
    "ScriptRunner",
    "Server",
    "ServerInfo",
    "Stage",
    "Start",
    "StreamBusy",
    "SyncStatus",
    "Target",
    "TaskMetrics",
    "Timing",
    "Totals",
    "UnresolvedJob",
    "Watermarks",
    "Worker",
    "WorkerProfile",
    "WorkerRegistry",
    "check_for_loss",
    "describe_limits",
    "erase_test_keys",
    "find_damage",
    "get_server",
    "get_store",
    "in_batches",
    "jobs_of",
    "merged",
    "monotonic",
    "rebuild",
    "server_info",
    "server_infos",
    "servers_from",
]

_server: Server | None = None
_make_server: Callable[[Config], Server] = server_for


def get_server() -> Server:
    global _server
    config = get_config()
    if _server is None or _server.config is not config:
        _server = _make_server(config)
    return _server


@contextmanager
def servers_from(make: Callable[[Config], Server]) -> Iterator[None]:
    """Meanwhile, `get_server()` gives what `make` returns instead of the configured Redis."""
    global _server, _make_server
    usual, _server, _make_server = (_server, _make_server), None, make
    try:
        yield
    finally:
        _server, _make_server = usual


def get_store(queue: str) -> QueueStore:
    return QueueStore(get_server(), queue)
