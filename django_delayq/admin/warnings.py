"""The overview's warnings: what is wrong with the queues, and how to fix it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from django.db import Error
from django.utils.translation import gettext, ngettext

from ..broker import QueueCounts, Worker, check_for_loss, get_server, server_infos
from ..core import registry
from ..core.conf import get_config
from ..core.job import MALFORMED, QueueStats
from ..core.labels import span
from ..core.text import describe_error
from ..db import pairing, sql, tables
from ..db.audit import checkpoints, lost_jobs
from ..db.outbox.stats import outbox_stats
from ..engine.recovery import inherited_jobs
from ..exceptions import DelayQError, ForeignRedis
from . import stores

DEPTHS = ("scheduled", "waiting", "ready", "running", "dead")

# In seconds. Rows are sent at the commit, and by a worker within a few seconds if that fails.
_MAX_OUTBOX_AGE = 10
_MAX_LAG = 60
_TASKS_NAMED = 5


class QueueSnapshot(NamedTuple):
    queue: str
    stats: QueueStats
    workers: list[Worker]
    counts: QueueCounts

    @property
    def depths(self) -> dict[str, int]:
        return {state: getattr(self.stats, state) for state in DEPTHS}

    @property
    def is_behind(self) -> bool:
        return self.stats.lag > _MAX_LAG

    @property
    def is_declared(self) -> bool:
        return self.queue in registry.queue_names()

    @property
    def alive(self) -> int:
        return sum(worker.is_alive for worker in self.workers)

    @property
    def missed_wakeup(self) -> bool:
        """Whether a job is overdue while all workers are idle, with no queue rate to explain it."""
        config = get_config()
        resting = sum(worker.is_resting for worker in self.workers)
        is_overdue = self.stats.lag > config.lease and not config.queues.get(self.queue)
        return is_overdue and 0 < resting == self.alive


class Alert(NamedTuple):
    """One warning. `code` is a command or a setting to show after the `fix`."""

    problem: str
    fix: str
    code: str = ""
    is_urgent: bool = False


def find(snapshots: Sequence[QueueSnapshot]) -> list[Alert]:
    """All the warnings that apply, the urgent ones first."""
    if get_config().eager:
        problem = gettext("Eager mode is on: jobs run in their callers, and end with this process.")
        fix = gettext("To use Redis and workers, turn off this setting:")
        return [Alert(problem, fix, 'DELAYQ["EAGER"]')]
    found = [*_eviction(), *_stalls(snapshots)]
    for snapshot in snapshots:
        found += [*_workers(snapshot), *_dropped_events(snapshot), *_unknown_tasks(snapshot)]
    try:
        found += sql.in_savepoint(tables.records_alias(), _inherited_jobs)
        for snapshot in snapshots:
            found += sql.in_savepoint(tables.records_alias(), partial(_lost_data, snapshot.queue))
            found += _outbox(snapshot.queue, has_worker=snapshot.alive > 0)
    except ForeignRedis:
        problem = gettext("These jobs belong to another database, so Redis refuses this one.")
        fix = gettext("Give this project a Redis database of its own, or change this setting:")
        found.append(Alert(problem, fix, 'DELAYQ["PREFIX"]', is_urgent=True))
    except Error as error:
        problem = gettext("The records or the outbox cannot be read: %(error)s")
        fix = gettext("Check that the database is running and migrated.")
        found.append(Alert(problem % {"error": describe_error(error)}, fix, "manage.py migrate"))
    return sorted(found, key=lambda alert: not alert.is_urgent)


def during_outage() -> list[Alert]:
    with suppress(Error, DelayQError):
        if count := sum(outbox_stats(queue).unsent for queue in registry.queue_names()):
            problem = ngettext(
                "About %(n)d operation waits in the outbox.",
                "About %(n)d operations wait in the outbox.",
                count,
            )
            fix = gettext("Nothing is lost: workers send them as soon as Redis is back.")
            return [Alert(problem % {"n": count}, fix)]
    return []


def _workers(snapshot: QueueSnapshot) -> Iterator[Alert]:
    name, stats = snapshot.queue, snapshot.stats
    due, command = stats.ready + stats.running, f"manage.py runqueue --queues {name}"
    if not snapshot.is_declared:
        problem = gettext("The queue “%(name)s” holds jobs, but is no longer declared.")
        fix = gettext("Cancel or discard them, or name the queue in this setting:")
        yield Alert(problem % {"name": name}, fix, 'DELAYQ["QUEUES"]', is_urgent=due > 0)
    elif stats.paused:
        problem = gettext("The queue “%(name)s” is paused, so none of its jobs starts.")
        yield Alert(problem % {"name": name}, gettext("Resume it below when you are ready."))
    elif not snapshot.alive and (
        due or stats.scheduled or stats.waiting or registry.periodic(name)
    ):
        if due:
            problem = gettext("The queue “%(name)s” has jobs that are due, and no worker.")
        else:
            problem = gettext("The queue “%(name)s” has work coming, and no worker.")
        yield Alert(problem % {"name": name}, gettext("Start one:"), command, is_urgent=due > 0)
    elif snapshot.missed_wakeup:
        problem = gettext("The queue “%(name)s” has jobs that are due, and no worker has woken up.")
        fix = gettext("Its idle workers may have been killed. If so, start one:")
        yield Alert(problem % {"name": name}, fix, command, is_urgent=True)
    elif snapshot.is_behind:
        problem = gettext("The queue “%(name)s” is behind: a due job has waited for %(time)s.")
        fix = gettext("See what its workers are busy with, or start another:")
        yield Alert(problem % {"name": name, "time": span(stats.lag)}, fix, command)


def _stalls(snapshots: Sequence[QueueSnapshot]) -> Iterator[Alert]:
    workers = (worker for snapshot in snapshots for worker in snapshot.workers)
    stalled = {worker.name: worker.stall for worker in workers if worker.is_alive and worker.stall}
    for name, cause in sorted(stalled.items()):
        problem = gettext("The worker “%(name)s” is held up. %(cause)s")
        fix = gettext("See its log. To find out whether a restart would help, run on its machine:")
        yield Alert(problem % {"name": name, "cause": cause}, fix, "manage.py delayq health", True)


def _dropped_events(snapshot: QueueSnapshot) -> Iterator[Alert]:
    if count := snapshot.stats.dropped_events:
        problem = ngettext(
            "The queue “%(name)s” has dropped %(n)d audit event, so a record is incomplete.",
            "The queue “%(name)s” has dropped %(n)d audit events, so some records are incomplete.",
            count,
        )
        fix = gettext("Keep a worker running that can reach the database, or raise this setting:")
        yield Alert(problem % {"name": snapshot.queue, "n": count}, fix, 'DELAYQ["AUDIT_BACKLOG"]')


def _unknown_tasks(snapshot: QueueSnapshot) -> Iterator[Alert]:
    tasks = snapshot.counts.tasks
    unknown = [task for task in tasks if task != MALFORMED and not registry.find(task)]
    for task in unknown[:_TASKS_NAMED]:
        problem = ngettext(
            "The queue “%(name)s” holds %(n)d job of “%(task)s”, a task that no longer exists.",
            "The queue “%(name)s” holds %(n)d jobs of “%(task)s”, a task that no longer exists.",
            tasks[task],
        ) % {"name": snapshot.queue, "n": tasks[task], "task": task}
        fix = gettext("Cancel or discard them, or give the task that replaced it this option:")
        yield Alert(problem, fix, f'aliases=["{task}"]')


def _eviction() -> Iterator[Alert]:
    policies = {info.eviction_policy for info in server_infos(get_server(), registry.queue_names())}
    for policy in sorted(filter(None, policies - {"noeviction"})):
        if "allkeys" in policy:
            problem = gettext(
                "Redis has eviction on (%(policy)s): when full, it deletes jobs. "
                "Workers restore those that have a record, which can then start late."
            )
        else:
            problem = gettext(
                "Redis has eviction on (%(policy)s): when full, it deletes figures, and results "
                "that have no record."
            )
        fix = gettext("Use a Redis that is not also a cache, and configure it so:")
        code = "maxmemory-policy noeviction"
        yield Alert(problem % {"policy": policy}, fix, code, is_urgent="allkeys" in policy)


def _inherited_jobs() -> list[Alert]:
    pairing.require()
    if not inherited_jobs.has_any():
        return []
    problem = gettext("This database is a copy or has moved, so the jobs it came with do not run.")
    fix = gettext("After a move, adopt them with “delayq restore”. On a copy, cancel them:")
    return [Alert(problem, fix, "manage.py delayq disown")]


def _lost_data(queue: str) -> list[Alert]:
    if not registry.keeps_records() or not (checkpoint := checkpoints.read(queue)).exists:
        return []
    # The database has no record of a loss until a worker notices it, so ask Redis too.
    loss_check = check_for_loss(stores.fail_fast(), queue, checkpoint.position, read_only=True)
    is_noted = checkpoint.has_lost_jobs and any(lost_jobs.iter_lost(queue))
    if not is_noted and not any(lost_jobs.iter_newly_lost(checkpoint, loss_check)):
        return []
    problem = gettext("Redis has lost data: jobs of the queue “%(name)s” are missing from it.")
    fix = gettext("Rebuild them from the database:")
    return [Alert(problem % {"name": queue}, fix, "manage.py delayq restore", is_urgent=True)]


def _outbox(queue: str, *, has_worker: bool) -> Iterator[Alert]:
    backlog = outbox_stats(queue)
    if count := backlog.unreadable:
        problem = ngettext(
            "%(n)d row in the outbox of “%(name)s” is stuck, because it cannot be read.",
            "%(n)d rows in the outbox of “%(name)s” are stuck, because they cannot be read.",
            count,
        )
        fix = gettext("Upgrade django-delayq if a newer release wrote them, or delete them from:")
        table = tables.OutboxRow._meta.db_table
        yield Alert(problem % {"n": count, "name": queue}, fix, table, is_urgent=True)
    elif (backlog.oldest_age or 0) > _MAX_OUTBOX_AGE:
        problem = gettext(
            "The outbox of “%(name)s” has a backlog of %(n)s, of which the oldest has waited "
            "for %(time)s."
        ) % {
            "name": queue,
            "n": f"{backlog.unsent}{'+' if backlog.is_capped else ''}",
            "time": span(backlog.oldest_age or 0),
        }
        if has_worker:
            fix = gettext("Check that Redis has room. The worker's log says what holds them up.")
            yield Alert(problem, fix, is_urgent=True)
        else:
            command = f"manage.py runqueue --queues {queue}"
            yield Alert(problem, gettext("Start a worker, which sends them:"), command, True)
