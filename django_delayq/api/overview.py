"""`get_queues()` and `get_workers()`: what the admin lists, as frozen values."""

from dataclasses import dataclass
from datetime import datetime

from asgiref.sync import sync_to_async

from ..broker import WorkerRegistry, get_server, get_store
from ..core import registry
from ..core.job import QueueStats
from ..core.time_values import from_millis
from ..engine import overview


@dataclass(frozen=True, slots=True)
class QueueInfo:
    """A queue at one instant. `workers` counts the live workers that serve it."""

    name: str
    stats: QueueStats
    workers: int
    is_declared: bool


@dataclass(frozen=True, slots=True)
class WorkerInfo:
    """A worker at its last heartbeat. `stall` is what keeps it from starting jobs, if anything."""

    name: str
    host: str
    pid: int
    queues: tuple[str, ...]
    processes: int
    threads: int
    started_at: datetime
    last_seen_at: datetime
    is_alive: bool
    is_stopping: bool
    stall: str | None
    job_ids: tuple[str, ...]


def get_queues() -> list[QueueInfo]:
    """The declared queues, and former ones that still hold jobs, by name."""
    server, declared = get_server(), registry.queue_names()
    return [
        QueueInfo(
            name=name,
            stats=get_store(name).stats(),
            workers=sum(worker.is_alive for worker in WorkerRegistry(server, name).workers()),
            is_declared=name in declared,
        )
        for name in overview.queue_names(server)
    ]


def get_workers() -> list[WorkerInfo]:
    """The running workers, preceded by those that have gone silent within the last hour."""
    server = get_server()
    found, _ = overview.workers_with_jobs(server, overview.queue_names(server))
    return [
        WorkerInfo(
            name=worker.name,
            host=worker.host,
            pid=worker.pid,
            queues=worker.queues,
            processes=worker.processes,
            threads=worker.threads,
            started_at=from_millis(worker.started),
            last_seen_at=from_millis(worker.last_seen),
            is_alive=worker.is_alive,
            is_stopping=worker.is_stopping,
            stall=worker.stall or None,
            job_ids=tuple(job.id for job in jobs),
        )
        for worker, jobs in found
    ]


async def aget_queues() -> list[QueueInfo]:
    return await sync_to_async(get_queues)()


async def aget_workers() -> list[WorkerInfo]:
    return await sync_to_async(get_workers)()
