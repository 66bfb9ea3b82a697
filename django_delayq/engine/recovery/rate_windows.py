"""Refills the rate limits' windows from the recorded starts, after Redis has lost data."""

import json
import logging
from collections.abc import Iterator
from itertools import chain

from django.db.models import Q

from ...broker import RateWindows, ScriptRunner, Start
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
    """Refill the queue's windows, if Redis has lost data since the last refill."""
    windows = RateWindows(runner, queue, limits)
    if not limits or not (loss := windows.pending_loss()):
        return
    config = get_config()
    rates = [(rate, Q())] if (rate := config.queues.get(queue)) else []
    for declaration in registry.declarations():
        options = declaration.options
        own = [rate for rate in (options.rate_limit, options.group_rate_limit) if rate]
        if own and (names := options.names_by_queue().get(queue)):
            rates.append((max(own, key=lambda rate: rate.seconds), Q(task__in=names)))
    windows.refill(chain.from_iterable(_recorded(queue, *each, loss) for each in rates), loss)
    if (wait := (loss - runner.run("read_clock", queue) / 1000) / 1000 + config.lease) > 0:
        logger.warning(
            "Redis may have lost slots or starts of the queue %s, so its limited jobs wait for up "
            "to %s.",
            queue,
            duration(wait),
        )


def _recorded(queue: str, rate: Rate, tasks: Q, loss: int) -> Iterator[Start]:
    if not registry.keeps_records():
        return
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
                yield Start(to_millis(at, "at"), token, version - 1, task, group)
