import pytest
from django.db import connections
from django.db.migrations.executor import MigrationExecutor
from django.utils import timezone

from django_delayq.audit.recall import as_job
from django_delayq.models import JobRecord

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")

APP = "django_delayq"


def migrate(alias, name=None):
    """To the latest if no migration is named. Returns the models as they then are."""
    executor = MigrationExecutor(connections[alias])
    [target] = [(APP, name)] if name else executor.loader.graph.leaf_nodes(APP)
    executor.migrate([target])
    return executor.loader.project_state(target).apps


def write_job(apps, alias, job_id):
    now = timezone.now()
    shared = {"version": 3, "state": "dead", "due_at": now, "error": "ValueError: boom"}
    records, events = (
        apps.get_model(APP, name).objects.using(alias) for name in ("JobRecord", "JobEvent")
    )
    records.create(pk=job_id, task="pay", key="4711", payload="[[1]]", enqueued_at=now, **shared)
    events.create(record_id=job_id, kind="failed", at=now, worker="host:1", **shared)
    return records.values().get(pk=job_id), events.values().get(record=job_id)


def test_the_admin_s_migration_keeps_old_rows_and_lets_old_workers_write(each_database):
    try:
        old = migrate(each_database, "0003_flow_control")
        before = write_job(old, each_database, "default.before")
    finally:
        migrate(each_database)
    after = write_job(old, each_database, "default.after")

    for old_record, old_event in (before, after):
        found = JobRecord.objects.using(each_database).filter(pk=old_record["job_id"])
        assert found.values().get() == old_record | {"about": ""}
        assert found.get().events.values().get() == old_event | {"user": ""}
        assert as_job(found.get()).about is None
