"""The live state of jobs, in Redis. No other package imports `redis`."""

from ..conf import get_config
from .batching import in_batches
from .claims import MAX_BATCH, Claims, Leases
from .health import ServerInfo, server_info
from .link import AccessDenied, Link, Server
from .store import Batch, Cursor, Revival, Store, Subject
from .stream import EventStream, StreamBusy

__all__ = [
    "MAX_BATCH",
    "AccessDenied",
    "Batch",
    "Claims",
    "Cursor",
    "EventStream",
    "Leases",
    "Link",
    "Revival",
    "Server",
    "ServerInfo",
    "Store",
    "StreamBusy",
    "Subject",
    "get_server",
    "get_store",
    "in_batches",
    "server_info",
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
