"""Runs the overview's checks. Those of Redis, the database and the workers as a whole are here."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from django.db import Error
from django.utils.translation import gettext, ngettext

from ...broker import get_server, server_infos
from ...core import registry
from ...core.conf import get_config
from ...core.labels import span
from ...core.text import describe_error
from ...db import sql, tables
from ...db.outbox.stats import outbox_stats
from ...engine import pauses
from ...engine.recovery import inherited_jobs
from ...exceptions import DelayQError
from .. import obstacles, stores
from ..advice import Remedy
from . import queue_warnings, schedule_warnings
from .alerts import QUEUE_TABLE, Alert, QueueSnapshot

# In seconds. Rows are sent at the commit, and by a worker within a few seconds if that fails.
_MAX_OUTBOX_AGE = 10


class Findings(NamedTuple):
    """The queues are healthy only if both lists are empty."""

    alerts: list[Alert]  # the urgent ones first
    unchecked: list[str]  # a sentence for each check that could not be made


def find(snapshots: Sequence[QueueSnapshot], *, has_records: bool, has_loss: bool) -> Findings:
    """Lost jobs and unreadable records are left out: every page has a notice for those."""
    found = Findings([], [])
    if get_config().eager:
        problem = gettext("Eager mode is on: jobs run in their callers, and end with this process.")
        step = gettext("turn off this setting, to use Redis and workers")
        found.alerts.append(Alert(problem, [Remedy(step, 'DELAYQ["EAGER"]')]))
    else:
        _check_eviction(found)
        if not (has_records and _check_database(found, snapshots)):
            text = gettext("Lost jobs, lost pauses and a stuck outbox may not show.")
            found.unchecked.append(text)
        _check_workers(found, snapshots, has_loss=has_loss)
    for snapshot in snapshots:
        found.alerts.extend(queue_warnings.find(snapshot))
    found.alerts.sort(key=lambda alert: not alert.is_urgent)
    return found


def during_outage() -> list[Alert]:
    with suppress(Error, DelayQError):
        backlogs = [outbox_stats(queue) for queue in registry.queue_names()]
        if count := sum(backlog.unsent for backlog in backlogs):
            problem = ngettext(
                "The outbox holds %(n)d operation that Redis may lack.",
                "The outbox holds %(n)d operations that Redis may lack.",
                count,
            )
            if any(backlog.is_capped for backlog in backlogs):
                problem = gettext("The outbox holds over %(n)d operations that Redis may lack.")
            fix = gettext("Nothing in the outbox is lost: workers send it once they can use Redis.")
            return [Alert(f"{problem % {'n': count}} {fix}", [])]
    return []


def _check_workers(found: Findings, snapshots: Sequence[QueueSnapshot], *, has_loss: bool) -> None:
    if has_loss and not any(snapshot.workers for snapshot in snapshots):
        text = gettext(
            "Redis lists no worker, but may have lost that list too. "
            "A running worker reappears with its next heartbeat."
        )
        found.unchecked.append(text)
        return
    alerts = [alert for snapshot in snapshots for alert in queue_warnings.no_worker(snapshot)]
    if not alerts and not any(snapshot.claiming for snapshot in snapshots):
        problem = gettext("No worker is taking jobs, so a new job would not start.")
        alerts.append(Alert(problem, [Remedy(gettext("start a worker"), "manage.py runqueue")]))
    found.alerts.extend([*alerts, *_stalls(snapshots)])


def _stalls(snapshots: Sequence[QueueSnapshot]) -> Iterator[Alert]:
    workers = (worker for snapshot in snapshots for worker in snapshot.workers)
    stalled = {worker.name: worker.stall for worker in workers if worker.is_alive and worker.stall}
    for name, cause in sorted(stalled.items()):
        problem = gettext("The worker “%(name)s” is held up. %(cause)s")
        step = gettext("read its log, and restart it if this fails on its machine")
        remedy = Remedy(step, "manage.py delayq health")
        yield Alert(problem % {"name": name, "cause": cause}, [remedy], is_urgent=True)


def _check_eviction(found: Findings) -> None:
    policies = {info.eviction_policy for info in server_infos(get_server(), registry.queue_names())}
    if None in policies:
        found.unchecked.append(gettext("Redis does not tell whether it deletes jobs when full."))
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
        step = gettext("use a Redis that is not also a cache, and configure it so")
        remedy = Remedy(step, "maxmemory-policy noeviction")
        found.alerts.append(Alert(problem % {"policy": policy}, [remedy], "allkeys" in policy))


def _check_database(found: Findings, snapshots: Sequence[QueueSnapshot]) -> bool:
    """Returns whether the database could be read."""
    if not registry.keeps_records():
        text = gettext("No records are kept, so a job or a pause that Redis lost would not show.")
        found.unchecked.append(text)
    in_savepoint = partial(sql.in_savepoint, tables.records_alias())
    try:
        found.alerts.extend(in_savepoint(_inherited_jobs))
        found.alerts.extend(in_savepoint(schedule_warnings.find))
        for snapshot in snapshots:
            found.alerts.extend(in_savepoint(partial(_lost_pause, snapshot)))
            found.alerts.extend(_outbox(snapshot))
    except Error as error:
        problem = gettext("The records or the outbox cannot be read: %(error)s")
        problem %= {"error": describe_error(error)}
        step = gettext("check that the database is running and migrated")
        found.alerts.append(Alert(problem, [Remedy(step, "manage.py migrate")], is_urgent=True))
        return False
    return True


def _inherited_jobs() -> list[Alert]:
    if not inherited_jobs.has_any():
        return []
    problem = gettext(
        "This database is a copy or has moved, so the schedules and the jobs it came with do not "
        "run."
    )
    adopt = Remedy(gettext("adopt them if it has moved"), "manage.py delayq restore")
    cancel = Remedy(gettext("cancel them if it is a copy"), "manage.py delayq disown")
    return [Alert(problem, [adopt, cancel])]


def _lost_pause(snapshot: QueueSnapshot) -> list[Alert]:
    queue = snapshot.queue
    if snapshot.stats.paused or not snapshot.is_declared:
        return []
    if not pauses.is_lost(queue, stores.fail_fast()):
        return []
    if may_start := get_config().auto_restore is False:
        problem = gettext(
            "Redis has lost the pause of the queue “%(name)s”, so its jobs can start."
        )
    else:
        problem = gettext(
            "Redis has lost the pause of the queue “%(name)s”. "
            "A worker will restore the pause before it starts any job."
        )
    remedy = Remedy(gettext("pause it again"), needs="pause", anchor=QUEUE_TABLE)
    return [Alert(problem % {"name": queue}, [remedy], is_urgent=may_start)]


def _outbox(snapshot: QueueSnapshot) -> Iterator[Alert]:
    queue, backlog = snapshot.queue, outbox_stats(snapshot.queue)
    if count := backlog.unreadable:
        problem = ngettext(
            "%(n)d row in the outbox of “%(name)s” is stuck, because it cannot be read.",
            "%(n)d rows in the outbox of “%(name)s” are stuck, because they cannot be read.",
            count,
        )
        step = gettext("upgrade django-delayq if a newer release wrote them, or delete them from")
        remedy = Remedy(step, tables.OutboxRow._meta.db_table)
        yield Alert(problem % {"n": count, "name": queue}, [remedy], is_urgent=True)
    if backlog.unsent > backlog.unreadable and (backlog.oldest_age or 0) > _MAX_OUTBOX_AGE:
        problem = gettext(
            "The outbox of “%(name)s” has a backlog of %(n)s, of which the oldest has waited "
            "for %(time)s."
        ) % {
            "name": queue,
            "n": f"{backlog.unsent}{'+' if backlog.is_capped else ''}",
            "time": span(backlog.oldest_age or 0),
        }
        if snapshot.alive:
            remedy = Remedy(gettext("read the worker's log, and check that Redis has room"))
        else:
            remedy = obstacles.start_worker(queue)
        yield Alert(problem, [remedy], is_urgent=True)
