"""Runs a task in one transaction with its job's completion marker, so that it commits once."""

import sys
import threading
from collections.abc import Callable

from django.db import IntegrityError, InterfaceError, OperationalError, transaction
from django.utils import timezone

from ..context import TaskTransaction, task_transaction
from ..exceptions import RetryAfter, RolledBack
from ..jobs import EventKind, Settlement, StoredJob
from ..models import CompletionMarker
from ..policies import postponement
from ..wording import class_name, database_trouble, lacks_table
from . import verdicts
from .forks import exit_if_fork
from .logs import logger


def run_once(job: StoredJob, alias: str, call: Callable[[], object]) -> Settlement:
    """The job's success, whether this attempt or an earlier one did the work."""
    markers = CompletionMarker.objects.using(alias)
    has_begun = False
    committed: list[Settlement] = []
    began, own = timezone.now(), TaskTransaction(alias, threading.get_ident())
    task_transaction.set(own)
    try:
        with transaction.atomic(alias):
            # First, so that an attempt which overlaps another waits here to see how that ends.
            markers.create(job_id=job.id, created_at=began)
            has_begun = True
            transaction.on_commit(lambda: committed.append(success), alias)
            try:
                success = verdicts.succeeded(job, call())
            finally:
                # A process that the task has forked shares the transaction, and must not end it.
                exit_if_fork(sys.exception())
            # Even with no result, this is the proof that the transaction is still whole: after an
            # error PostgreSQL refuses it, and after a deadlock MySQL has dropped the marker,
            # whose place another attempt's may have taken.
            marker, outcome = markers.filter(pk=job.id, created_at=began), success.outcome.decode()
            if transaction.get_rollback(alias) or not marker.update(outcome=outcome):
                raise RolledBack(
                    "The task returned with its transaction rolled back or marked for that, as "
                    "after a database error that it caught. Put what may fail in an atomic() of "
                    "its own, and let a deadlock through."
                )
    except BaseException as error:
        if committed:
            note = (
                f"its writes are committed, but an on_commit hook raised {class_name(type(error))}"
            )
            return success._replace(note=note)
        if has_begun:
            raise
        if isinstance(error, IntegrityError):
            return Settlement(job, EventKind.SUCCEEDED, markers.get(pk=job.id).outcome.encode())
        if isinstance(error, OperationalError | InterfaceError) and not lacks_table(error):
            raise _postponement(job, alias, error) from error
        raise
    finally:
        own.thread = None
    return success


def _postponement(job: StoredJob, alias: str, error: Exception) -> RetryAfter:
    """The task has not begun, so a database that is down or locked costs it no retry."""
    logger.warning(
        "%s %s cannot begin its transaction on the database %r. %s",
        job.task,
        job.id,
        alias,
        database_trouble(error),
    )
    return RetryAfter(postponement(job.tally("postponements")))
