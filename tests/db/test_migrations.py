import re

import pytest
from django.core.management import call_command
from django.db import connections
from django.db.migrations.recorder import MigrationRecorder
from django.test.utils import CaptureQueriesContext

from django_delayq.models import JobRecord

pytestmark = pytest.mark.django_db


@pytest.mark.postgres
@pytest.mark.mysql
def test_the_migrations_make_what_the_models_describe(capsys):
    call_command("makemigrations", "django_delayq", "--check", "--dry-run")

    assert "No changes detected" in capsys.readouterr().out


@pytest.mark.postgres
def test_postgresql_compares_job_ids_by_their_bytes_and_needs_no_index_for_like():
    with connections["postgres"].cursor() as cursor:
        cursor.execute(
            "SELECT DISTINCT collation_name FROM information_schema.columns "
            "WHERE table_name ~ '^django_delayq_job' AND column_name IN ('job_id', 'record_id')"
        )
        assert cursor.fetchall() == [("C",)]
        cursor.execute("SELECT indexname FROM pg_indexes WHERE indexname ~ 'delayq_job.*_like$'")
        assert cursor.fetchall() == []


@pytest.mark.parametrize("alias", ["default", "postgres"])
@pytest.mark.parametrize(("column", "index"), [("key", "key"), ("about", "by_about")])
def test_a_record_is_found_by_its_key_or_object_in_an_index(alias, column, index):
    if alias == "postgres":
        with connections[alias].cursor() as cursor:
            # It would rather read so small a table.
            cursor.execute("SET LOCAL enable_seqscan = off")

    plan = JobRecord.objects.using(alias).filter(**{column: "4711"}).explain()

    assert f"delayq_record_{index}" in plan


@pytest.mark.django_db(transaction=True)
def test_the_failure_indexes_block_no_writes_and_survive_an_interruption(each_database):
    database = connections[each_database]
    recorder = MigrationRecorder(database)
    later = ("0004_schedules", "0005_durable_work")
    for name in (*later, "0003_failure_indexes"):
        recorder.record_unapplied("django_delayq", name)

    with CaptureQueriesContext(database) as queries:
        call_command("migrate", "django_delayq", "0003", database=each_database, verbosity=0)
    for name in later:
        recorder.record_applied("django_delayq", name)

    built = [each["sql"] for each in queries if each["sql"].startswith("CREATE INDEX")]
    assert ["CONCURRENTLY" in each for each in built] == [each_database == "postgres"] * 2
    # A job that succeeds writes to neither.
    assert ["WHERE" in each for each in built] == [each_database != "mysql"] * 2


@pytest.mark.postgres
def test_the_upgrade_locks_tables_in_the_order_in_which_workers_write_them():
    script = call_command("sqlmigrate", "django_delayq", "0002", database="postgres")

    locks = re.findall(r'DROP INDEX IF EXISTS "delayq_(outbox)|TABLE "django_delayq_(\w+)"', script)

    assert list(map("".join, locks[:3])) == ["jobrecord", "jobevent", "outbox"]


@pytest.mark.django_db(transaction=True)
def test_the_upgrade_copies_neither_the_records_nor_the_events_on_sqlite():
    script = call_command("sqlmigrate", "django_delayq", "0002")

    assert set(re.findall(r'INSERT INTO "new__django_delayq_(\w+)"', script)) == {"outboxrow"}


@pytest.mark.postgres
def test_postgresql_checks_no_foreign_key_when_a_record_is_pruned():
    with connections["postgres"].cursor() as cursor:
        cursor.execute(
            "SELECT conname FROM pg_constraint WHERE confrelid = %s::regclass",
            [JobRecord._meta.db_table],
        )
        assert cursor.fetchall() == []
