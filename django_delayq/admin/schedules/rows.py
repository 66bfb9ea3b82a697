"""The schedules that are rows, as a table shows them, with what keeps each from firing."""

import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial

from django.utils.html import format_html
from django.utils.translation import gettext

from ...broker import WorkerRegistry
from ...core import ids, registry
from ...core.conf import get_config
from ...core.job import FINISHED_STATES, State, StoredJob
from ...core.labels import exact_span
from ...db import schedule_listing, schedule_owners, schedules, tables
from ...db.audit import installations
from ...engine.obstacles import Obstacle, worker_obstacle
from ...engine.schedules.stalls import OVERDUE
from ...engine.schedules.status import Run
from ...models import JobRecord, Schedule
from .. import obstacles, stores
from ..base import Context
from ..overview import schedule_warnings
from ..overview.alerts import Alert
from ..summaries import Viewer, shorten
from . import arguments, in_code, preview, run_now

_IN_PANEL = 20


def with_ids(row_ids: Iterable[int]) -> list[Schedule]:
    return list(schedules.rows().filter(pk__in=row_ids).order_by("-pk"))


def panel(label: str, viewer: Viewer) -> Context | None:
    """The context of parts/schedule_panel.html, or None if there is nothing to show this user."""

    def read() -> list[Schedule]:
        entries = schedule_listing.newest([schedule_listing.about(label)], None, _IN_PANEL + 1)
        return with_ids(entry.id for entry in entries)

    found = viewer.schedules.read(read) if viewer.may.schedules else None
    if not found and not viewer.schedules.error:
        return None
    table = RowTable((found or [])[:_IN_PANEL], viewer)
    return {
        "label": label,
        "schedules": [row | {"about": None} for row in table.rows],
        "notices": table.notices,
        "has_more": len(found or ()) > _IN_PANEL,
        "may": viewer.may,
        "here": viewer.request.get_full_path(),
        **viewer.notices(),
    }


class RowTable:
    """Describes rows with three queries, and with three Redis calls for each of their queues."""

    def __init__(self, rows: Sequence[Schedule], viewer: Viewer) -> None:
        self.notices: list[str] = []  # HTML
        self._viewer = viewer
        self._of_queues: dict[str, list[Obstacle] | None] = {}
        self._manual = run_now.latest_of(rows)
        self._last_jobs = [row.last_job for row in rows if row.last_job]
        self._last_jobs += (run.job_id for run in self._manual.values())
        self.rows = list(map(self._describe, rows))

    def _describe(self, row: Schedule) -> Context:
        may, fault = self._viewer.may, preview.fault(row)
        queue = row.timer_queue if fault else row.job_options().queue
        stops = list(self._stops(row, queue, fault))
        tick, ticked = self._last_tick(row), self._live.get(row.last_job)
        runs = filter(None, [tick, self._with_state(self._manual.get(row.pk))])
        last = max(runs, key=lambda run: run.time, default=None)
        is_stale = bool(stops and row.next_tick)
        missed = None
        if row.next_tick and not fault and self._is_overdue(row):
            missed = row.timing().between(row.next_tick - 1, self._now)
        call = arguments.as_call(row.task, row.payload) if may.schedule_payload else ""
        return {
            "id": row.pk,
            "task": row.task,
            "key": row.key,
            "about": row.about and self._viewer.objects.link(row.about),
            "arguments": shorten(call),
            "queue": queue,
            "cron": row.cron,
            "every": row.every and exact_span(round(row.every.total_seconds() * 1000)),
            "zone": row.timezone if fault else str(row.timing().zone),
            "until": row.until,
            "catch_up": row.catch_up,
            "is_paused": row.is_paused,
            "fault": fault,
            "now": self._now,
            "last_run": last,
            "idle_since": 0,
            # A green badge would suggest that the schedule still works.
            "colour": last and not (is_stale and last.state is State.SUCCEEDED) and last.state,
            "knows_ticks": True,
            "missed": missed,
            "skipped_in_run": row.skipped,
            "skips_ticks": ticked and ticked.skips_ticks and not row.overlap,
            "next_tick": self._next_tick(row, fault),
            "obstacles": stops,
        }

    def _next_tick(self, row: Schedule, fault: str) -> int | None:
        if fault or row.is_paused or row.next_tick is None:
            return None
        # The row has no tick yet if it was written past the model, and an old one if it is overdue.
        if not row.next_tick or self._is_overdue(row):
            return next(row.timing().ticks_after(self._now), None)
        return row.next_tick

    def _stops(self, row: Schedule, queue: str, fault: str) -> Iterator[str]:
        """Says in brief why the row does not fire, and adds a notice with the step to take."""
        if fault:
            yield gettext("Broken") if registry.find(row.task) else gettext("Task is gone")
        if row.is_paused:
            yield gettext("Paused")
        elif row.next_tick is None:
            yield gettext("Ended")
        elif self._owners is not None and row.installation not in self._owners:
            self._note(schedule_warnings.of_other_installation(row.installation))
            yield gettext("Another installation's")
        elif not fault:
            yield from (str(in_code.IN_BRIEF[each]) for each in self._obstacles(row, queue))

    def _obstacles(self, row: Schedule, queue: str) -> Iterator[Obstacle]:
        if get_config().eager:
            self._add_notice(gettext("In eager mode, schedules do not fire."))
            yield Obstacle.EAGER
            return
        if queue not in self._of_queues:
            self._of_queues[queue] = self._viewer.redis.read(partial(_stopping, queue))
        if (found := self._of_queues[queue]) is None:
            yield Obstacle.NO_REDIS
            return
        if self._await_restore:
            self._note(schedule_warnings.of_new_redis())
        if self._is_overdue(row) and found in ([], [Obstacle.PAUSED]):
            self._note(schedule_warnings.overdue(queue))
            yield Obstacle.OVERDUE
        for obstacle in found:
            self._add_notice(obstacles.warning(self._viewer, obstacle, queue))
            yield obstacle

    def _is_overdue(self, row: Schedule) -> bool:
        return 0 < (row.next_tick or 0) < self._now - OVERDUE * 1000

    def _note(self, alert: Alert) -> None:
        self._add_notice(as_notice(alert, self._viewer))

    def _add_notice(self, notice: str) -> None:
        if notice not in self.notices:
            self.notices.append(notice)

    def _last_tick(self, row: Schedule) -> Run | None:
        parts = ids.split(row.last_job)
        return self._with_state(Run(row.last_job, ids.created_millis(parts[1])) if parts else None)

    def _with_state(self, run: Run | None) -> Run | None:
        if run is None:
            return None
        if job := self._live.get(run.job_id):
            return run._replace(state=job.state, is_from_records=False)
        state = self._recorded.get(run.job_id)
        is_unsure = state not in (None, *FINISHED_STATES)
        return run._replace(state=state, is_from_records=is_unsure)

    @cached_property
    def _now(self) -> int:
        return self._viewer.redis.read(stores.now) or int(time.time() * 1000)

    @cached_property
    def _live(self) -> dict[str, StoredJob]:
        found: dict[str, StoredJob] = {}
        for queue, tokens in ids.by_queue(self._last_jobs).items():
            jobs = self._viewer.redis.read(partial(stores.inspection(queue).summaries, tokens))
            found |= {job.id: job for job in jobs or ()}
        return found

    @cached_property
    def _recorded(self) -> dict[str, State]:
        records = JobRecord.objects.using(tables.records_alias())
        known = records.filter(pk__in=self._last_jobs).values_list("pk", "state")
        found = self._viewer.records.read(lambda: list(known)) or ()
        # A later release may store other states.
        return {job_id: State(state) for job_id, state in found if state in list(State)}

    @cached_property
    def _owners(self) -> set[str] | None:
        """The installations whose rows this one's workers fire, or None if that is not known."""
        known = self._viewer.records.read(installations.read) if installations.is_needed() else None
        return {known.id, *schedule_owners.to_take_up(known)} if known else None

    @cached_property
    def _await_restore(self) -> bool:
        read = partial(self._viewer.records.read, installations.do_schedules_await_restore)
        return bool(self._viewer.redis.read(read))


def as_notice(alert: Alert, viewer: Viewer) -> str:
    steps = [viewer.advise(remedy) for remedy in alert.remedies]
    return format_html("{}" + " {}" * len(steps), alert.problem, *steps)


def _stopping(queue: str) -> list[Obstacle]:
    of_workers = worker_obstacle(WorkerRegistry(stores.fail_fast(), queue).workers())
    is_paused = stores.store(queue).stats().paused
    return [each for each in (of_workers, Obstacle.PAUSED if is_paused else None) if each]
