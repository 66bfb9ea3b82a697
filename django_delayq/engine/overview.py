"""Lists the queues and the workers, for the admin and for `get_queues()` and `get_workers()`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice

from django.db import Error

from ..broker import QueueStore, ScriptRunner, Worker, WorkerRegistry, get_server
from ..core import registry
from ..core.job import State, StoredJob
from ..db import sql, tables
from ..db.audit import checkpoints

_JOBS_READ = 2_000


def queue_names(runner: ScriptRunner) -> list[str]:
    """The declared queues, and former ones known to the database that still hold jobs."""
    declared, former = registry.queue_names(), set[str]()
    # The records' database may be down, or have no tables if no records are kept.
    with suppress(Error):
        former = {*sql.in_savepoint(tables.records_alias(), checkpoints.queues)} - {*declared}
    return sorted([*declared, *(queue for queue in former if _holds_jobs(runner, queue))])


def _holds_jobs(runner: ScriptRunner, queue: str) -> bool:
    stats = QueueStore(get_server(), queue, runner).stats()
    return any((stats.scheduled, stats.waiting, stats.ready, stats.running, stats.dead))


def unique_workers(workers: Iterable[Worker]) -> list[Worker]:
    """Deduplicates workers, which register once per queue. Unresponsive ones come first."""
    latest = {worker.name: worker for worker in sorted(workers, key=lambda w: w.last_seen)}
    return sorted(latest.values(), key=lambda worker: (worker.is_alive, worker.name))


def workers_with_jobs(
    runner: ScriptRunner, queues: Sequence[str]
) -> tuple[list[tuple[Worker, list[StoredJob]]], int]:
    """Each worker with its running jobs, and the number of running jobs that no worker reports."""
    workers = unique_workers(w for queue in queues for w in WorkerRegistry(runner, queue).workers())
    held: dict[str, list[StoredJob]] = defaultdict(list)
    for queue in queues:
        for job in islice(QueueStore(get_server(), queue, runner).jobs(State.RUNNING), _JOBS_READ):
            held[job.owner].append(job)
    found = [
        (worker, [job for owner in worker.owners for job in held.pop(owner, [])])
        for worker in workers
    ]
    return found, sum(map(len, held.values()))
