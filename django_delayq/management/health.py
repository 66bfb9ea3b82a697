"""`delayq health`: whether restarting this machine's workers would help."""

from django.core.management.base import CommandError

from ..broker import get_server
from ..core import registry
from ..worker.runtime.config import WorkerError, require_posix


def health(queue: str | None) -> str:
    """Checks the local status files only, since a restart would not fix Redis or the database."""
    try:
        require_posix()
    except WorkerError as error:
        raise CommandError(f"No worker runs here. {error}") from None
    from ..worker.supervisor.status_file import VARIABLE, StatusFolder, read_status

    if queue is not None:
        registry.require_queue(queue)
    try:
        folder = StatusFolder(get_server())
        statuses = [status for status in map(read_status, folder.in_use()) if status]
    except (OSError, ValueError) as error:
        raise CommandError(f"Cannot read the workers' status: {error}.") from error

    workers = [status for status in statuses if queue is None or queue in status.queues]
    if not workers:
        raise CommandError(
            f"No worker{f' for the queue {queue}' if queue else ''} runs here: none has a status "
            f"file in {folder.path}. If one does, run this with its user, settings and {VARIABLE}."
        )
    if wedged := [f"Worker {w.pid} is wedged: {why}." for w in workers if (why := w.trouble)]:
        raise CommandError(" ".join(wedged))
    pids = ", ".join(map(str, sorted(worker.pid for worker in workers)))
    return f"Worker {pids} is healthy." if len(workers) == 1 else f"Workers {pids} are healthy."
