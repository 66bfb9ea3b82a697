"""Refills the rate limits' windows and the groups' holds from the records, after a loss of data."""

import json
import logging
from collections.abc import Iterable, Iterator
from itertools import chain

from django.db.models import Q

from ...broker import HeldGroup, RateWindows, ScriptRunner, Start
from ...core import fields, registry
from ...core.conf import get_config
from ...core.job import ENDED_STATES, UNFINISHED_STATES, EventKind
from ...core.rate import Rate
from ...core.text import duration
from ...core.time_values import from_millis, to_millis
from ...db import tables
from ...db.audit import lost_jobs

logger = logging.getLogger("django_delayq.audit")

_NEVER_BEGAN = (EventKind.RETURNED, EventKind.DEFERRED)
# A window is up to this much longer than its period.
_MARGIN = 1000


def recount(queue: str, limits: str, runner: ScriptRunner) -> None:
    """Refill the queue's windows and holds, if Redis has lost data since the last refill."""
    windows = RateWindows(runner, queue, limits)
    if not (loss := windows.pending_loss()):
        return
    config = get_config()
    rates = [(rate, Q())] if (rate := config.queues.get(queue)) else []
    for declaration in registry.declarations():
        options = declaration.options
        own = [rate for rate in (options.rate_limit, options.group_rate_limit) if rate]
        if own and (names := options.names_by_queue().get(queue)):
            rates.append((max(own, key=lambda rate: rate.seconds), Q(task__in=names)))
    starts = chain.from_iterable(_recorded_starts(queue, *each, loss) for each in rates)
    recorded: Iterable[HeldGroup | Start] = chain(_recorded_holds(queue, loss), starts)
    windows.refill(recorded if registry.keeps_records() else (), loss)
    wait = (loss - runner.run("read_clock", queue) / 1000) / 1000 + config.lease
    if limits and wait > 0:
        logger.warning(
            "Redis may have lost slots or starts of the queue %s, so its limited jobs wait for up "
            "to %s.",
            queue,
            duration(wait),
        )


def _recorded_holds(queue: str, loss: int) -> Iterator[HeldGroup]:
    """The holds that were in force at the loss. New jobs can start before a restore ends."""
    holders = lost_jobs.records(queue).filter(
        state__in=lost_jobs.IN_REDIS,
        attempts__gt=0,
        extras__contains=f'"{fields.HOLDS_UNTIL.name}": ',
    )
    for task, text in holders.values_list("task", "extras").iterator():
        extras, declaration = json.loads(text), registry.find(task)
        if (ends := extras.get(fields.HOLDS_UNTIL.name, 0)) > loss:
            names = declaration.options.names if declaration else (task,)
            yield HeldGroup(ends, names, extras.get(fields.GROUP.name, ""))


def _recorded_starts(queue: str, rate: Rate, tasks: Q, loss: int) -> Iterator[Start]:
    since = from_millis(loss - rate.seconds * 1000 - _MARGIN)
    # One query for each index: no index leads to a job by the time of its start.
    for recent in (
        Q(state__in=ENDED_STATES, finished_at__gte=since),
        Q(state__in=UNFINISHED_STATES, started_at__gte=since),
    ):
        records = lost_jobs.records(queue).filter(tasks, recent)
        events = tables.JobEvent.objects.using(records.db).filter(
            record__in=records.values("pk"), at__gte=since
        )
        refunded = set(events.filter(kind__in=_NEVER_BEGAN).values_list("record_id", "version"))
        started = events.filter(kind=EventKind.STARTED)
        rows = started.values_list("record_id", "version", "at", "record__task", "record__extras")
        for job_id, version, at, task, extras in rows.iterator():
            if (job_id, version + 1) not in refunded:
                token = job_id.rpartition(".")[2]
                group = json.loads(extras or "{}").get(fields.GROUP.name, "")
                # A record has the time of the claim, and a prefetched job begins after that.
                latest = to_millis(at, "at") + fields.PREFETCH_MILLIS
                yield Start(latest, token, version - 1, task, group)
