"""The live state of jobs, in Redis. No other package imports `redis`."""

from ..conf import get_config
from .batching import in_batches
from .changes import Batch, Cancel, Change, Move, Restore, Subject
from .claims import MAX_BATCH, STALL_SECONDS, Claims, Clearance, Exchanged, Leases, Renewed
from .clock import ticks
from .deliveries import Basis, Deliveries, Receipt, Refused, Step
from .dependencies import Dependencies, Ending, Meeting, Unlinked
from .health import ServerInfo, server_info
from .lineage import Lineage, Position, Verdict, compare
from .link import AccessDenied, Argument, Link, Origin, RedisFull, Runner, Server
from .pauses import Decision, Pauses
from .store import Cursor, Revival, Store
from .stream import EventBatch, EventStream, StreamBusy
from .watermarks import Watermarks
from .wire import describe_limits

__all__ = [
    "MAX_BATCH",
    "STALL_SECONDS",
    "AccessDenied",
    "Argument",
    "Basis",
    "Batch",
    "Cancel",
    "Change",
    "Claims",
    "Clearance",
    "Cursor",
    "Decision",
    "Deliveries",
    "Dependencies",
    "Ending",
    "EventBatch",
    "EventStream",
    "Exchanged",
    "Leases",
    "Lineage",
    "Link",
    "Meeting",
    "Move",
    "Origin",
    "Pauses",
    "Position",
    "Receipt",
    "RedisFull",
    "Refused",
    "Renewed",
    "Restore",
    "Revival",
    "Runner",
    "Server",
    "ServerInfo",
    "Step",
    "Store",
    "StreamBusy",
    "Subject",
    "Unlinked",
    "Verdict",
    "Watermarks",
    "compare",
    "describe_limits",
    "get_server",
    "get_store",
    "in_batches",
    "server_info",
    "ticks",
]

_server: Server | None = None


def get_server() -> Server:
    global _server
    config = get_config()
    if _server is None or _server.config is not config:
        _server = Server(config)
    return _server


def get_store(queue: str) -> Store:
    return Store(get_server(), queue)
