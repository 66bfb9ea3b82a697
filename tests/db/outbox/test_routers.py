"""Routers whose answers depend on the tenant that the caller serves, as django-tenants' do."""

from contextvars import ContextVar

import pytest
from django.db import connections, transaction

from django_delayq.db import tables
from django_delayq.db.outbox import aliases
from django_delayq.db.outbox.stats import outbox_stats
from tests.db.helpers import hour, relay_all, rows, timers, with_databases
from tests.project.tasks import echo

pytestmark = with_databases

tenant_database = ContextVar("tenant_database", default=None)


class TenantRouter:
    def allow_migrate(self, db, app_label, **hints):
        return getattr(connections[db], "schema_name", "public") == "public"

    def db_for_write(self, model, **hints):
        return tenant_database.get()


@pytest.fixture(autouse=True)
def _routed(settings):
    settings.DATABASE_ROUTERS = [TenantRouter()]


@pytest.mark.postgres
def test_a_tenants_transaction_has_the_shared_outbox(redis, monkeypatch):
    with monkeypatch.context() as in_tenant, redis.down():
        in_tenant.setattr(aliases.cache, "has_table", set())
        in_tenant.setattr(connections["postgres"], "schema_name", "acme", raising=False)
        in_tenant.setattr(connections["postgres"].introspection, "table_names", list)
        assert aliases.has_table("postgres")
        with transaction.atomic("postgres"):
            job = echo.using(database="postgres", key=7, at=hour(1)).enqueue()
        assert (job.state, outbox_stats("default").unsent) == ("pending", 1)

    assert (rows("postgres"), relay_all(), timers()) == (1, 1, {job.id: hour(1)})


@pytest.mark.mysql
def test_the_records_are_where_workers_write_them_whichever_tenant_asks():
    before = tenant_database.set("mysql")
    try:
        assert tables.records_alias() == "default"
    finally:
        tenant_database.reset(before)
