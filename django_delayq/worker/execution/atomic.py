"""Runs a task in one transaction with its job's completion marker, so that it commits once."""

import sys
import threading
from collections.abc import Callable
from datetime import datetime

from django.db import IntegrityError, InterfaceError, OperationalError, connections, transaction
from django.utils import timezone

from ...core import exception_groups, fields
from ...core.job import RESULT, EventKind, Settlement, StoredJob
from ...core.options.retry import postponement
from ...core.redaction.scrubber import Scrubber
from ...core.runtime_context import TaskTransaction, task_transaction
from ...core.text import as_text, class_name, describe_error, lacks_table
from ...db import sql
from ...exceptions import Fatal, RetryAfter, RolledBack
from ...models import CompletionMarker
from ..runtime.logs import logger
from . import outcomes
from .conflicts import ConflictWatch, is_conflict
from .forks import exit_if_fork

# An UPDATE would search the table. Under SERIALIZABLE that locks the markers beside its own, so
# that unrelated jobs conflict. The "-" is no outcome, and comes back only if the marker was gone.
_COMPLETE_WITHOUT_READING = (
    "INSERT INTO {table} AS marker ({job_id}, {created_at}, {outcome}) VALUES (%s, %s, '-') "
    "ON CONFLICT ({job_id}) DO UPDATE SET {outcome} = %s "
    "WHERE marker.{created_at} = EXCLUDED.{created_at} RETURNING {outcome} <> '-'"
)


def run_atomically(job: StoredJob, alias: str, call: Callable[[], object]) -> Settlement:
    """Run the task unless an earlier attempt has committed, and return the success of either."""
    markers = CompletionMarker.objects.using(alias)
    has_begun = has_returned = False
    committed: list[Settlement] = []
    began, watch = timezone.now(), ConflictWatch()
    own = TaskTransaction(alias, threading.get_ident())
    task_transaction.set(own)
    try:
        with transaction.atomic(alias):
            # Insert the marker first, so that an overlapping attempt waits here for this one.
            markers.create(job_id=job.id, created_at=began)
            has_begun = True
            transaction.on_commit(lambda: committed.append(success), alias)
            try:
                with connections[alias].execute_wrapper(watch):
                    success = outcomes.succeeded(job, call())
            finally:
                # A process that the task has forked shares the transaction, and must not end it.
                exit_if_fork(sys.exception())
            has_returned = True
            if transaction.get_rollback(alias) or not _complete(success, alias, began):
                raise RolledBack(
                    "The task returned with its transaction rolled back or marked for that, as "
                    "after a database error that it caught. Put what may fail in an atomic() of "
                    "its own, and let a deadlock through."
                )
    except BaseException as error:
        if committed:
            raised = class_name(type(error))
            note = f"its writes are committed, but an on_commit hook raised {raised}"
            return success._replace(note=note)
        if not has_begun:
            return _without_running(job, alias, error)
        conflict = error if has_returned and is_conflict(error) else watch.conflict
        members = exception_groups.members(error)
        is_request = any(isinstance(each, Fatal | RetryAfter) for each in members)
        if isinstance(error, Exception) and not is_request and isinstance(conflict, Exception):
            raise _postponement(job, alias, "complete", conflict) from error
        raise
    finally:
        own.thread = None
    return success


def _complete(success: Settlement, alias: str, began: datetime) -> bool:
    """Store the outcome, and return whether the marker is still this attempt's.

    That proves the transaction intact: after an error PostgreSQL refuses the write, and after a
    deadlock MySQL has dropped the marker, which another attempt may since have inserted again.
    """
    job_id, outcome = success.job.id, _without_secrets(success)
    if connections[alias].vendor == "postgresql":
        values = job_id, began, outcome
        found = sql.fetch(alias, CompletionMarker, _COMPLETE_WITHOUT_READING, *values)
        return found == [(True,)]
    marker = CompletionMarker.objects.using(alias).filter(pk=job_id, created_at=began)
    return bool(marker.update(outcome=outcome))


def _without_secrets(success: Settlement) -> str:
    """Mask the result now: the marker outlives the job, and nothing may mask it later."""
    job, outcome = success.job, success.outcome.decode()
    # A workflow needs its step's result, and clears this copy once the journal has it.
    if not success.outcome.startswith(RESULT) or job.step:
        return outcome
    scrubber, payload, result = Scrubber(job.task), as_text(job.payload), outcome[1:]
    if not scrubber.may_find_any(payload, result):
        return outcome
    return outcome[0] + scrubber.scrub(payload, result, job.version)[1]


def _without_running(job: StoredJob, alias: str, error: BaseException) -> Settlement:
    """Handle a marker that could not be inserted. A down or locked database costs no retry."""
    try:
        if not isinstance(error, IntegrityError):
            raise error
        earlier = CompletionMarker.objects.using(alias).get(pk=job.id)
    except (OperationalError, InterfaceError) as outage:
        if lacks_table(outage):
            raise
        raise _postponement(job, alias, "begin", outage) from outage
    return Settlement(job, EventKind.SUCCEEDED, earlier.outcome.encode())


def _postponement(job: StoredJob, alias: str, verb: str, error: Exception) -> RetryAfter:
    message = "%s %s cannot %s its transaction on the database %r. %s"
    logger.warning(message, job.task, job.id, verb, alias, describe_error(error))
    return RetryAfter(postponement(job.number(fields.POSTPONEMENTS)))
