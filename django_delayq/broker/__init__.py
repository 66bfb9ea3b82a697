"""The live state of jobs, in Redis. Each module wraps scripts from lua/; connection/ runs them."""

from ..core import runtime
from ..core.conf import get_config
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
from .connection.client import Client, ScriptRunner, Server, WriteId
from .connection.clock import monotonic
from .connection.disposable import erase_test_keys, server_for
from .connection.identity import Identity
from .connection.topology import Argument
from .deliveries import Deliveries, DeliveryStep, ReadSnapshot, Receipt, Refused
from .dependencies import Dependencies, Ending, Notification, UnresolvedJob
from .empty_queues import EmptyQueues
from .erasure import Eraser
from .event_stream import EventBatch, EventStream, StreamBusy
from .inspection import Inspection, QueueCounts
from .leases import Leases, PositionReader, Renewed, short_timeout
from .listings import Cursor, Listing, ListingEntry, jobs_of, merged
from .loss_check import LossCheck, Position, SyncStatus, check_for_loss
from .metrics import (
    BINS,
    BOUNDS,
    OTHER,
    Bucket,
    DepthSampler,
    MetricsStore,
    Period,
    TaskMetrics,
    Timing,
    Totals,
)
from .ordering import mark_synced
from .ownership import Owner, Ownership
from .queue import Pauses, PauseState, QueueStore
from .rate_windows import HeldGroup, RateWindows, Start
from .repair import Condition, Stage, find_damage, rebuild
from .schedules import Watermarks
from .server_info import ServerInfo, server_info, server_infos
from .start_conditions import read_start_conditions
from .waits import share_waits
from .wire import Limits, describe_limits, read_limits
from .workers import Worker, WorkerProfile, WorkerRegistry, task_digests, worker_name


def get_server() -> Server:
    """Return this process's `Server`, which is replaced when the settings change."""
    config, current = get_config(), runtime.current
    server: Server | None = current.server
    if server is None or server.config is not config:
        server = current.server = (current.make_server or server_for)(config)
    return server


def get_store(queue: str) -> QueueStore:
    return QueueStore(get_server(), queue)
