"""Notes which jobs Redis has lost, so that the records can go on following what it still has."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from django.db import connections, transaction
from django.db.models import F, Q, QuerySet, Value

from .. import ids, queries, tables
from ..broker import Lineage, Verdict, get_store, in_batches
from ..conf import get_config
from ..jobs import FINAL_STATES, State
from ..wording import counted
from . import checkpoints
from .checkpoints import Overtaken, Standing

if TYPE_CHECKING:
    from ..models import JobRecord, LostJob

logger = logging.getLogger("django_delayq.audit")

_IN_REDIS = [state for state in State if state not in FINAL_STATES]


def records(queue: str) -> QuerySet["JobRecord"]:
    return tables.JobRecord.objects.using(tables.records_alias()).filter(queue=queue)


def noted(queue: str) -> QuerySet["JobRecord"]:
    """The records that are known to be ahead of Redis."""
    return records(queue).filter(loss__version=F("version"))


def revealed(standing: Standing, lineage: Lineage) -> QuerySet["JobRecord"]:
    """The records that a loss leaves ahead of Redis, while the checkpoint has yet to accept it."""
    of_queue = records(standing.queue)
    if lineage.verdict is Verdict.SOUND or not standing.exists or get_config().audit == "off":
        return of_queue.none()
    if get_config().audit == "failures":
        # Any other record dates from a higher level, and has not been kept up since.
        of_queue = of_queue.filter(Q(state__in=FINAL_STATES) | Q(extras__contains='"troubled"'))
    if lineage.verdict is Verdict.FOREIGN:
        return of_queue.filter(state__in=_IN_REDIS)
    since = max(lineage.stored.mark, standing.first_mark)
    return of_queue.filter(pk__in=tables.JobEvent.objects.filter(id__gt=since).values("record_id"))


def reminder(queue: str) -> str | None:
    """A sentence for operators, if jobs wait for a restore."""
    count = checkpoints.read(queue).has_lost_jobs and noted(queue).count()
    if not count:
        return None
    return (
        f"{counted(count, 'job')} of the queue {queue} {'is' if count == 1 else 'are'} missing "
        "from Redis. Run `manage.py delayq restore`."
    )


def accept(standing: Standing, lineage: Lineage) -> None:
    """Move the checkpoint to where Redis stands, unless another process has just done so."""
    with suppress(Overtaken):
        if not standing.exists:
            checkpoints.begin(standing.queue, lineage.stored)
        elif lineage.verdict is Verdict.BEHIND:
            _accept_setback(standing, lineage)
        else:
            _accept_epoch(standing, lineage)


def step_name(job_id: str, version: int) -> str:
    """Any process gives the same name to the same restore, so Redis applies it once."""
    return f"{job_id.rpartition('.')[2]}/{version}"


def job_of_step(queue: str, name: str) -> tuple[str, int] | None:
    """The job's id and its record's version, or None for the name of an outbox row."""
    token, is_restore, version = name.partition("/")
    return (ids.join(queue, token), int(version)) if is_restore else None


def forget(restored: Iterable[tuple[str, int]]) -> None:
    """Redis has these jobs again, each as of the given version of its record."""
    versions = dict(restored)
    entries = _entries().filter(pk__in=versions).values_list("pk", "version")
    _entries().filter(pk__in=[pk for pk, version in entries if version == versions[pk]]).delete()


def close(queue: str) -> Standing:
    """Let the checkpoint say what is still lost, and return it."""
    with transaction.atomic(tables.records_alias()):
        checkpoints.lock(queue)
        _entries().filter(record__queue=queue).exclude(version=F("record__version")).delete()
        checkpoints.update(
            queue,
            has_lost_jobs=noted(queue).filter(loss__is_urgent=False).exists(),
            is_mending=noted(queue).filter(loss__is_urgent=True).exists(),
        )
        return checkpoints.read(queue)


def _entries() -> QuerySet["LostJob"]:
    return tables.LostJob.objects.using(tables.records_alias())


def _accept_setback(standing: Standing, lineage: Lineage) -> None:
    with transaction.atomic(tables.records_alias()):
        checkpoints.move(standing, entry=lineage.stored.entry, is_mending=True)
        count = _note(revealed(standing, lineage), urgent=True)
    logger.error(
        "Redis has lost its last writes to the queue %s, as in a failover or a crash. "
        "Checking %s against the records.",
        standing.queue,
        counted(count, "job"),
    )


def _accept_epoch(standing: Standing, lineage: Lineage) -> None:
    queue, config = standing.queue, get_config()
    # An earlier epoch can come back from a backup, with jobs that have ended or moved since.
    held = [] if lineage.is_fresh_start else _held_ids(queue)
    with transaction.atomic(tables.records_alias()):
        checkpoints.move(
            standing,
            epoch=lineage.stored.epoch,
            entry=lineage.stored.entry,
            first_mark=checkpoints.current_mark(),
        )
        count = _note(revealed(standing, lineage), urgent=False)
        for batch in in_batches(held, len):
            _note(records(queue).filter(pk__in=batch), urgent=True)
        close(queue)
    if config.audit == "off":
        sequel = 'Under AUDIT="off", only what is still in the outbox comes back.'
    elif not count:
        sequel = "The records know of no unfinished job in it."
    elif config.auto_restore:
        sequel = f"Restoring {counted(count, 'job')} from the records."
    else:
        sequel = f"{counted(count, 'job')} will not run until you run `manage.py delayq restore`."
    logger.critical("Redis has lost all its data for the queue %s. %s", queue, sequel)


def _held_ids(queue: str) -> list[str]:
    store = get_store(queue)
    return [ids.join(queue, job.token) for state in _IN_REDIS for job in store.jobs(state)]


def _note(lost: QuerySet["JobRecord"], *, urgent: bool) -> int:
    """One statement, since the jobs may be millions and the checkpoint is locked meanwhile."""
    if lost.query.is_empty():
        return 0
    _entries().filter(pk__in=lost.values("pk")).delete()
    database = connections[tables.records_alias()]
    rows = lost.annotate(urgent=Value(urgent)).values_list("job_id", "version", "urgent")
    select, parameters = rows.query.get_compiler(connection=database).as_sql()
    insert = "INSERT INTO {table} ({record_id}, {version}, {is_urgent}) "
    with database.cursor() as cursor:
        cursor.execute(queries.spell(database.alias, tables.LostJob, insert) + select, parameters)
        return int(cursor.rowcount)
