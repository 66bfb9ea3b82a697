"""Moving the rows of ordered jobs at a commit changes nothing else about the transaction."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier

import pytest
from django.db import DatabaseError, connections, transaction
from psycopg import IsolationLevel

from django_delayq.models import OutboxRow
from tests.broker.looking import ids
from tests.db.helpers import rows, with_databases
from tests.project.models import Effect
from tests.support.claiming import HandWorker, declare_task

pytestmark = with_databases


@pytest.fixture
def task(scratch_registry):
    return declare_task(ordered=True).using(group="a")


@pytest.mark.postgres
@pytest.mark.mysql
@pytest.mark.parametrize("error", [DatabaseError, SystemExit])
def test_an_error_during_the_move_rolls_the_transaction_back(each_database, task, error):
    alias, task = each_database, task.using(database=each_database)
    hooks = []

    def fail_to_delete(execute, sql, *arguments):
        if sql.startswith("DELETE"):
            raise error
        return execute(sql, *arguments)

    @transaction.atomic(alias)
    def write_and_enqueue():
        Effect.objects.using(alias).create()
        transaction.on_commit(lambda: hooks.append("ran"), alias)
        task.enqueue()

    with pytest.raises(error), connections[alias].execute_wrapper(fail_to_delete):
        write_and_enqueue()

    assert (Effect.objects.using(alias).count(), rows(alias)) == (0, 0)
    with transaction.atomic(alias):
        job = task.enqueue()
    assert ids(HandWorker().run_all()) == [job.id]
    assert hooks == []


@pytest.mark.postgres
@pytest.mark.mysql
def test_a_rollback_leaves_nothing_for_the_next_commit_to_do(
    each_database, task, django_assert_num_queries
):
    alias, task = each_database, task.using(database=each_database)
    with suppress(ValueError), transaction.atomic(alias):
        task.enqueue()
        raise ValueError

    with django_assert_num_queries(2, connection=connections[alias]), transaction.atomic(alias):
        pass  # BEGIN and COMMIT
    assert rows(alias) == 0


@pytest.mark.parametrize(
    ("alias", "level"),
    [
        pytest.param("postgres", IsolationLevel.SERIALIZABLE, marks=pytest.mark.postgres),
        pytest.param("postgres", IsolationLevel.REPEATABLE_READ, marks=pytest.mark.postgres),
        pytest.param("mysql", "serializable", marks=pytest.mark.mysql),
        pytest.param("mysql", "repeatable read", marks=pytest.mark.mysql),
    ],
)
def test_the_commits_of_unrelated_transactions_do_not_conflict(task, monkeypatch, alias, level):
    task.using(database=alias).enqueue()
    if alias == "postgres":
        # Knowing that the table is small, PostgreSQL reads all of it to find one row.
        with connections[alias].cursor() as cursor:
            cursor.execute(f"ANALYZE {OutboxRow._meta.db_table}")
    monkeypatch.setitem(connections[alias].settings_dict["OPTIONS"], "isolation_level", level)
    barrier = Barrier(4, timeout=20)

    def enqueue(group):
        try:
            with transaction.atomic(alias):
                task.using(database=alias, group=group).enqueue_many([()])
                task.using(database=alias, group=group).enqueue()
                barrier.wait()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(enqueue, "bcde"))

    assert len(HandWorker().run_all()) == 9


def test_timers_and_dependents_are_not_moved_since_their_rows_give_them_no_place(task):
    first = task.enqueue()
    with transaction.atomic():
        task.using(delay=60).enqueue()
        task.using(after=first).enqueue()
        before = set(OutboxRow.objects.values_list("id"))

    assert set(OutboxRow.objects.values_list("id")) == before
