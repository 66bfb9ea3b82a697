"""Reads Redis's version, eviction policy, persistence and uptime from INFO."""

from collections.abc import Iterable
from typing import NamedTuple

from ..core.conf import DEFAULT_QUEUE
from ..exceptions import BrokerError, BrokerUnavailable
from .connection.client import Client, Server


class ServerInfo(NamedTuple):
    """Facts about a server. A field is None if the server or the user's permissions hide it."""

    version: tuple[int, ...] | None
    eviction_policy: str | None
    append_only: bool | None
    uptime: int | None
    last_promotion: str | None = None  # its replication id before it was last promoted
    is_dragonfly: bool = False


def server_infos(server: Server, queues: Iterable[str]) -> list[ServerInfo]:
    """Return the info of each node that has one of the queues. A node may appear twice."""
    return [server_info(server, first) for first, *_ in server.by_shard(queues)]


def server_info(server: Server, queue: str = DEFAULT_QUEUE) -> ServerInfo:
    client = Client(server)
    try:
        # Connecting has errors of its own, such as a database number out of range.
        client.command(queue, "PING")
        try:
            # INFO has all of it, and hosted services allow INFO where they forbid CONFIG.
            text = client.command(queue, "INFO").decode(errors="replace")
        except BrokerUnavailable:
            raise
        except BrokerError:
            text = ""
    finally:
        client.close()
    info = dict(line.split(":", 1) for line in text.splitlines() if ":" in line)
    version = tuple(
        int(part) for part in info.get("redis_version", "").split(".") if part.isdigit()
    )
    return ServerInfo(
        version or None,
        info.get("maxmemory_policy"),
        info["aof_enabled"] == "1" if "aof_enabled" in info else None,
        int(info["uptime_in_seconds"]) if "uptime_in_seconds" in info else None,
        info.get("master_replid2", "").lstrip("0") or None,
        "dragonfly_version" in info,
    )
