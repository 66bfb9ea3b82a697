"""A clash between transactions that our own tables may have caused spends no retry."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from threading import Barrier

import pytest
from django.db import OperationalError, connections, transaction
from django.utils import timezone
from psycopg import IsolationLevel

from django_delayq import Retry, RetryAfter
from django_delayq.core.job import EventKind
from django_delayq.core.options import Options
from django_delayq.models import CompletionMarker, OutboxRow
from django_delayq.worker.execution import outcomes
from django_delayq.worker.execution.atomic import run_atomically
from tests.db.helpers import with_databases
from tests.project.models import Effect
from tests.project.tasks import echo
from tests.support.claiming import HandWorker

pytestmark = with_databases


@pytest.fixture
def serializable(monkeypatch):
    """For the connections of new threads."""
    options = connections["postgres"].settings_dict["OPTIONS"]
    monkeypatch.setitem(options, "isolation_level", IsolationLevel.SERIALIZABLE)


def side_by_side(attempt, count=2):
    """What `attempt` returns or raises for each of some jobs. It can wait for the others."""
    echo.enqueue_many([()] * count)
    barrier = Barrier(count, timeout=20)

    def run(job):
        try:
            return copy_context().run(attempt, job, barrier.wait)
        except Exception as error:
            return error
        finally:
            connections.close_all()

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(run, HandWorker().claim(count)))


def kinds(endings):
    return sorted(type(ending).__name__ for ending in endings)


@pytest.mark.postgres
def test_the_markers_of_unrelated_jobs_do_not_conflict(serializable):
    with connections["postgres"].cursor() as cursor:
        # Knowing that the table is small, PostgreSQL reads all of it to find one row.
        CompletionMarker.objects.using("postgres").create(job_id="x", created_at=timezone.now())
        cursor.execute(f"ANALYZE {CompletionMarker._meta.db_table}")

    def attempt(job, wait):
        def wait_after_marker(execute, sql, *arguments):
            result = execute(sql, *arguments)
            if CompletionMarker._meta.db_table in sql:
                wait()
            return result

        with connections["postgres"].execute_wrapper(wait_after_marker):
            return run_atomically(job, "postgres", lambda: 7).outcome

    assert side_by_side(attempt, 4) == [b"=7"] * 4


@pytest.mark.postgres
@pytest.mark.parametrize("swallowed", [False, True])
def test_a_serialization_failure_over_the_outbox_postpones_an_atomic_task(serializable, swallowed):
    def attempt(job, wait):
        def task():
            OutboxRow.objects.using("postgres").count()
            wait()
            with suppress(*[OperationalError] * swallowed):
                echo.enqueue()

        return run_atomically(job, "postgres", task)

    assert kinds(side_by_side(attempt)) == ["RetryAfter", "Settlement"]


@pytest.mark.postgres
def test_a_conflict_over_the_tasks_own_rows_is_its_failure(serializable):
    Effect.objects.using("postgres").create()

    def attempt(job, wait):
        def task():
            wait()
            Effect.objects.using("postgres").update(label=job.id)

        return run_atomically(job, "postgres", task)

    assert kinds(side_by_side(attempt)) == ["OperationalError", "Settlement"]


@pytest.mark.mysql
@pytest.mark.parametrize("is_atomic", [True, False], ids=["atomic", "plain"])
def test_a_deadlock_in_the_outbox_of_mysql_spends_no_retry(is_atomic):
    def attempt(job, wait):
        def task():
            # The read locks the place where the other's row is to go.
            OutboxRow.objects.using("mysql").count()
            wait()
            echo.using(database="mysql").enqueue()

        with connections["mysql"].cursor() as cursor:
            cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL SERIALIZABLE")
        try:
            if is_atomic:
                return run_atomically(job, "mysql", task).kind
            with transaction.atomic("mysql"):
                task()
        except (OperationalError, RetryAfter) as error:
            return outcomes.raised(job, error, Options(job.task, retry=Retry(0)), {}).kind
        return EventKind.SUCCEEDED

    assert sorted(side_by_side(attempt)) == ["postponed", "succeeded"]
