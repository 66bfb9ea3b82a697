"""The live state of jobs, in Redis. No other package imports `redis`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..core.conf import Config, get_config
from .batching import in_batches
from .claims import MAX_BATCH, Claims, Clearance, Exchanged
from .commands import (
    Batch,
    Cancel,
    Change,
    Discard,
    Intake,
    Move,
    Replay,
    Restore,
    Revival,
    Subject,
)
from .connection.client import Argument, Link, Origin, Runner, Server
from .connection.clock import ticks
from .connection.disposable import erase_test_keys, server_for
from .connection.identity import Identity
from .deliveries import Basis, Deliveries, Receipt, Refused, Step
from .dependencies import Dependencies, Ending, Meeting, Unlinked
from .event_stream import EventBatch, EventStream, StreamBusy
from .inspection import Census, Inspection
from .leases import Leases, Lookout, Renewed
from .listings import Cursor, Entry, Listing, jobs_of, merged
from .loss_check import Lineage, Position, Verdict, compare
from .metrics import BINS, BOUNDS, OTHER, Bucket, Figures, History, Period, Timing, Totals
from .ownership import Owner, Ownership
from .queue import Decision, Pauses, Store
from .rate_windows import Start, Windows
from .repair import Condition, Stage, find_damage, rebuild
from .schedules import Watermarks
from .server_info import ServerInfo, server_info, server_infos
from .wire import describe_limits
from .workers import Profile, Roster, Worker

__all__ = [
    "BINS",
    "BOUNDS",
    "MAX_BATCH",
    "OTHER",
    "Argument",
    "Basis",
    "Batch",
    "Bucket",
    "Cancel",
    "Census",
    "Change",
    "Claims",
    "Clearance",
    "Condition",
    "Cursor",
    "Decision",
    "Deliveries",
    "Dependencies",
    "Discard",
    "Ending",
    "Entry",
    "EventBatch",
    "EventStream",
    "Exchanged",
    "Figures",
    "History",
    "Identity",
    "Inspection",
    "Intake",
    "Leases",
    "Lineage",
    "Link",
    "Listing",
    "Lookout",
    "Meeting",
    "Move",
    "Origin",
    "Owner",
    "Ownership",
    "Pauses",
    "Period",
    "Position",
    "Profile",
    "Receipt",
    "Refused",
    "Renewed",
    "Replay",
    "Restore",
    "Revival",
    "Roster",
    "Runner",
    "Server",
    "ServerInfo",
    "Stage",
    "Start",
    "Step",
    "Store",
    "StreamBusy",
    "Subject",
    "Timing",
    "Totals",
    "Unlinked",
    "Verdict",
    "Watermarks",
    "Windows",
    "Worker",
    "compare",
    "describe_limits",
    "erase_test_keys",
    "find_damage",
    "get_server",
    "get_store",
    "in_batches",
    "jobs_of",
    "merged",
    "rebuild",
    "server_info",
    "server_infos",
    "servers_from",
    "ticks",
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


def get_store(queue: str) -> Store:
    return Store(get_server(), queue)
