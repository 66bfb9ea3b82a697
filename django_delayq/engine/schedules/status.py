"""Tells a periodic task's last run, its missed ticks, and whether its next tick will run.

`read_statuses` makes up to three SQL queries per 50 schedules, and five Redis calls per queue.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from django.db.models import Func, OuterRef, QuerySet, Subquery

from ...broker import Inspection, QueueStore, ScriptRunner, Worker, WorkerRegistry, get_server
from ...broker.schedules import StoredSchedule, read_schedules
from ...core import ids
from ...core.conf import get_config
from ...core.job import EventKind, State, StoredJob
from ...core.options import Options
from ...core.options.schedule import Schedule, Ticks
from ...core.time_values import to_millis
from ...db import tables
from ..obstacles import Obstacle, worker_obstacle
from .in_code import row_name

# How late, in milliseconds, a live worker may be with a tick before the tick counts as missed.
_GRACE = 10_000
# A query has a column for each schedule and state, and PostgreSQL allows 1,664.
_PER_QUERY = 50
_RECORDED_STATES = [state for state in State if state is not State.PENDING]


class Run(NamedTuple):
    """A run of a periodic task. `time` is its tick, or when it was enqueued by hand."""

    job_id: str
    time: int
    is_manual: bool = False
    user: str = ""
    state: State | None = None  # None if the job is no longer kept
    is_from_records: bool = False  # Redis does not know of it, so a later run may be missing

    @property
    def is_going(self) -> bool:
        return self.state in (State.WAITING, State.READY, State.RUNNING)


class ScheduleStatus(NamedTuple):
    """One periodic task at the millisecond `now`."""

    options: Options
    schedule: Schedule
    now: int
    last_run: Run | None
    # With no `last_run`: 0 if it has never run, a time since which it has not, or None if unknown.
    idle_since: int | None
    knows_ticks: bool  # else it is unknown whether any were missed
    missed: Ticks | None  # due, and not fired
    skipped: Ticks | None
    dropped: Ticks | None
    skips_ticks: bool  # the last tick's run is not over, and runs may not overlap
    next_tick: int | None
    obstacles: list[Obstacle]


class _InRedis(NamedTuple):
    """What Redis knows of a queue and its schedules."""

    now: int
    is_paused: bool
    workers: list[Worker]
    schedules: dict[str, StoredSchedule]
    jobs: dict[str, StoredJob]  # of the last runs, by id


class _InRecords(NamedTuple):
    """What the database knows of one schedule."""

    latest: Run | None = None  # the task's latest record
    watermark: int = 0
    fingerprint: str = "-"
    is_complete: bool = False  # every run and the watermark would be there


def read_statuses(
    periodic: Sequence[Options],
    runner: ScriptRunner | None,
    read_records: Callable[[Callable[[], Any]], Any],
) -> list[ScheduleStatus]:
    """The status of each periodic task. Pass no `runner` if Redis is down.

    `read_records` runs a function that queries the records, and returns None if that fails.
    """
    by_queue = defaultdict[str, list[Options]](list)
    for options in periodic:
        by_queue[options.queue].append(options)
    queues = {q: _read_redis(runner, q, tasks) for q, tasks in by_queue.items()} if runner else {}
    records: dict[str, _InRecords] = read_records(lambda: dict(_read_records(periodic))) or {}
    return [
        _status(options, queues.get(options.queue), records.get(options.name, _InRecords()))
        for options in periodic
    ]


def _status(options: Options, queue: _InRedis | None, records: _InRecords) -> ScheduleStatus:
    schedule = options.schedule
    assert schedule is not None
    now = queue.now if queue else int(time.time() * 1000)
    stored = queue.schedules[options.name] if queue else StoredSchedule()
    jobs = queue.jobs if queue else {}
    runs = [
        run._replace(state=jobs[run.job_id].state) if run.job_id in jobs else run
        for run in _runs(options, stored)
    ]
    ticked = jobs.get(ids.join(options.queue, stored.token))
    # A restore gives the watermark a token even where no tick has fired.
    runs = [r for r in runs if r.state or r.is_manual or schedule.between(r.time - 1, r.time)]
    last_run = _last_run(runs, records.latest)

    # A worker that finds no watermark in Redis goes on from the records.
    watermark, fingerprint = stored.watermark, stored.fingerprint
    if not watermark and records.watermark:
        recorded = records.latest.time if records.latest and not records.latest.is_manual else 0
        watermark, fingerprint = max(records.watermark, recorded), records.fingerprint
    is_current = bool(watermark) and fingerprint in ("-", schedule.fingerprint)

    working = [w for w in queue.workers if not w.is_held_up] if queue else []
    # With Redis down, the records may be behind, so nothing can be called missed.
    can_tell = queue is not None and is_current
    missed = schedule.between(watermark, now - _GRACE if working else now) if can_tell else None
    is_new = queue is not None and records.is_complete and not watermark
    is_seen = is_current and bool(stored.watermark)
    return ScheduleStatus(
        options=options,
        schedule=schedule,
        now=now,
        last_run=last_run,
        idle_since=0 if is_new else watermark if queue and watermark else None,
        knows_ticks=can_tell or is_new,
        missed=missed,
        skipped=stored.skipped,
        dropped=stored.dropped,
        skips_ticks=not schedule.overlap and bool(ticked and ticked.skips_ticks),
        next_tick=next(schedule.ticks_after(max(now, watermark if is_current else 0)), None),
        obstacles=list(_obstacles(schedule, queue, missed, is_seen=is_seen)),
    )


def _runs(options: Options, stored: StoredSchedule) -> Iterator[Run]:
    """The latest tick and the latest manual run that Redis names."""
    if ids.split(job_id := ids.join(options.queue, stored.token)):
        yield Run(job_id, ids.created_millis(stored.token))
    if manual := stored.manual:
        yield Run(ids.join(options.queue, manual.token), manual.time, True, manual.user)


def _last_run(in_redis: Sequence[Run], recorded: Run | None) -> Run | None:
    last = max(in_redis, key=lambda run: run.time, default=None)
    if last is None or recorded is None:
        return last or recorded
    if recorded.job_id == last.job_id:
        return last._replace(state=last.state or recorded.state)
    # A job that the project's code enqueued may have other arguments, so it is no run of these.
    is_a_run = recorded.user or not recorded.is_manual
    return recorded if is_a_run and recorded.time > last.time else last


def _obstacles(
    schedule: Schedule, queue: _InRedis | None, missed: Ticks | None, *, is_seen: bool
) -> Iterator[Obstacle]:
    if get_config().eager:
        yield Obstacle.EAGER
        return
    if queue is None:
        yield Obstacle.NO_REDIS
        return
    started = min((each.started for each in queue.workers if not each.is_held_up), default=0)
    if obstacle := worker_obstacle(queue.workers):
        yield obstacle
    elif not is_seen:
        yield Obstacle.UNSEEN
    # Under catch_up=0, a worker rightly leaves the ticks from before its start.
    elif missed and started < (queue.now - _GRACE if schedule.catch_up else missed.last):
        yield Obstacle.OVERDUE
    if queue.is_paused:
        yield Obstacle.PAUSED


def _read_redis(runner: ScriptRunner, queue: str, periodic: Sequence[Options]) -> _InRedis:
    store = QueueStore(get_server(), queue, runner)
    stored = read_schedules(runner, queue, (each.names_by_queue()[queue] for each in periodic))
    job_ids = [run.job_id for pair in zip(periodic, stored, strict=True) for run in _runs(*pair)]
    jobs = Inspection(runner, queue).summaries(ids.by_queue(job_ids)[queue])
    workers = WorkerRegistry(runner, queue).workers()
    return _InRedis(
        now=store.now(),
        is_paused=store.stats().paused,
        workers=[worker for worker in workers if worker.is_serving],
        schedules={options.name: each for options, each in zip(periodic, stored, strict=True)},
        jobs={job.id: job for job in jobs},
    )


def _read_records(periodic: Sequence[Options]) -> Iterator[tuple[str, _InRecords]]:
    for start in range(0, len(periodic), _PER_QUERY):
        chunk = periodic[start : start + _PER_QUERY]
        latest = _latest_records(chunk)
        rows = tables.Watermark.objects.using(tables.records_alias())
        saved = {row.pk: row for row in rows.filter(pk__in=[row_name(each) for each in chunk])}
        for options in chunk:
            found = _InRecords(latest.get(options.name), is_complete=options.audit_level == "all")
            # At a lower audit level, a worker does not go on from the saved watermark.
            if found.is_complete and (row := saved.get(row_name(options))):
                found = found._replace(watermark=row.millis, fingerprint=row.fingerprint)
            yield options.name, found


def _latest_records(periodic: Sequence[Options]) -> dict[str, Run]:
    """Each task's latest record. Its index is ordered within a state, so each state is read."""
    records = tables.JobRecord.objects.using(tables.records_alias())
    heads = [
        _newest_id(records.filter(task=options.name, queue=options.queue, state=state))
        for options in periodic
        for state in _RECORDED_STATES
    ]
    job_ids = [job_id for row in records.values_list(*heads)[:1] for job_id in row if job_id]
    enqueues = tables.JobEvent.objects.filter(record=OuterRef("pk"), kind=EventKind.ENQUEUED)
    rows = records.filter(pk__in=job_ids).annotate(user=Subquery(enqueues.values("user")[:1]))
    latest = {}
    for job_id, task, state, enqueued_at, user in rows.order_by("enqueued_at", "pk").values_list(
        "pk", "task", "state", "enqueued_at", "user"
    ):
        token = job_id.rpartition(".")[2]
        tick = ids.created_millis(token)
        is_manual = token != ids.token_of_tick(task, tick)
        moment = to_millis(enqueued_at, "enqueued_at") if is_manual else tick
        latest[task] = Run(job_id, moment, is_manual, user or "", State(state), True)
    return latest


def _newest_id(records: QuerySet[Any]) -> Subquery:
    # Given only an order and a limit, MySQL may read other tasks' records through another index.
    latest = records.values_list(Func("enqueued_at", function="MAX"))
    newest = records.filter(enqueued_at=latest[:1]).order_by("-enqueued_at", "-pk")
    return Subquery(newest.values("pk")[:1])
