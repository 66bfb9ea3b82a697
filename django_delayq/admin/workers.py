"""The workers, with their heartbeats and the jobs that they hold."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern

from ..broker import Worker, WorkerRegistry
from ..core.job import State, StoredJob
from . import stores
from .base import Context, PageAdmin
from .summaries import Viewer

_JOBS_READ = 2_000
_JOBS_SHOWN = 20


class WorkerAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [self.route("", self.list_view, "changelist")]

    def list_view(self, request: HttpRequest) -> HttpResponse:
        return self.render_live(request, "workers.html", _listing)


def unique_workers(workers: Iterable[Worker]) -> list[Worker]:
    """Deduplicates workers, which register once per queue. Unresponsive ones come first."""
    latest = {worker.name: worker for worker in sorted(workers, key=lambda w: w.last_seen)}
    return sorted(latest.values(), key=lambda worker: (worker.is_alive, worker.name))


def _listing(viewer: Viewer) -> Context:
    queues = viewer.queues
    workers = unique_workers(
        w for queue in queues for w in WorkerRegistry(stores.fail_fast(), queue).workers()
    )
    held: dict[str, list[StoredJob]] = defaultdict(list)
    for queue in queues:
        for job in islice(stores.store(queue).jobs(State.RUNNING), _JOBS_READ):
            held[job.owner].append(job)

    rows = []
    for worker in workers:
        jobs = [job for owner in worker.owners for job in held.pop(owner, [])]
        shown = list(map(viewer.summary, jobs[:_JOBS_SHOWN]))
        rows.append({"worker": worker, "jobs": shown, "more": len(jobs) - len(shown)})
    return {"rows": rows, "unaccounted": sum(map(len, held.values())), "now": stores.now()}
