"""The private and undocumented parts of its dependencies that the package relies on.

This is the list to check when a new version of a dependency comes out, and to add to when the
package uses another such part. A test here shows only that a part exists, not how it behaves.
"""

import asyncio
from argparse import ArgumentParser
from importlib.util import find_spec
from operator import attrgetter
from pkgutil import resolve_name

import django
import pytest
from asgiref.sync import async_to_sync
from django.core.mail.backends import smtp
from django.db import connections, transaction
from django.utils.translation import gettext_lazy

from django_delayq.backend.framework import TaskResult
from django_delayq.models import JobRecord


def connection():
    return connections.create_connection("default")


def smtp_backend():
    return smtp.EmailBackend(alias="default", host="127.0.0.1")


def upstash_client():
    return resolve_name("upstash_redis:Redis")("http://127.0.0.1", "token", allow_telemetry=False)


# The owner, its attributes, the module that uses them, and why. An owner is a name to import, or
# a function that makes an object.
PARTS = [
    # Django's mail
    ("django.conf:settings", "_wrapped", "mail.real_backend", "to read EMAIL_BACKEND quietly"),
    (smtp_backend, "connection timeout", "mail.sending", "to see who was refused, and not to hang"),
    (
        *(
            (smtp_backend, "prep_address")
            if django.VERSION >= (6, 0)
            else ("django.core.mail.message", "sanitize_address")
        ),
        "mail.real_backend",
        "to refuse a malformed address at the call",
    ),
    # Django's transactions and connections
    (transaction.atomic, "_from_testcase", "db.outbox.on_commit", "to spot a TestCase's block"),
    (connection, "atomic_blocks", "db.outbox.on_commit", "to find the innermost block"),
    (connection, "run_on_commit", "db.outbox.on_commit", "to see which rows were rolled back"),
    (connection, "in_atomic_block autocommit", "db.outbox.on_commit", "to ask without connecting"),
    (connection, "commit rollback", "db.outbox.commit_order", "to act just before the COMMIT"),
    (connection, "validate_no_broken_transaction", "db.outbox.table", "to fail as the ORM would"),
    (
        connection,
        "needs_rollback on_commit queries_log",
        "worker.in_process",
        "to commit in a TestCase",
    ),
    (connection, "inc_thread_sharing dec_thread_sharing", "db.sql", "to lend it to a thread"),
    (connection, "is_usable display_name", "db.sql", "to reconnect, and to name the engine"),
    (connection, "execute_wrappers wrap_database_errors", "models.charsets", "to use utf8mb4"),
    (
        connection,
        "close_at errors_occurred health_check_done health_check_enabled queries_log "
        "get_new_connection",
        "worker.execution",
        "to recycle and time out connections as cheaply as a job allows",
    ),
    (
        "django.db.transaction",
        "mark_for_rollback_on_error",
        "db.outbox.table",
        "so that a failed raw INSERT breaks the caller's transaction, as save() does",
    ),
    ("django.db.transaction", "Atomic get_connection", "worker.in_process", "to run hooks"),
    ("django.db.utils", "load_backend", "core.key_spaces", "to open a connection of its own"),
    # Django's SQL
    (
        connection,
        "ops.insert_statement ops.on_conflict_suffix_sql ops.adapt_datetimefield_value",
        "db.audit.bulk_upsert",
        "to write in bulk in each dialect",
    ),
    ("django.db.models.constants", "OnConflict.IGNORE", "db.audit.bulk_upsert", "the same"),
    (JobRecord.objects.all, "query.get_compiler", "db.audit.lost_jobs", "for INSERT ... SELECT"),
    ("django.db.models", "Index.create_sql", "models.indexes", "for PostgreSQL's partial indexes"),
    (connection, "SchemaEditorClass.column_sql", "models.charsets", "to redefine a column"),
    (
        "django.db.backends.base.schema:BaseDatabaseSchemaEditor",
        "add_field",
        "models.operations",
        "to add a column on SQLite without copying the table",
    ),
    # Django's tests
    ("django.test.utils", "_TestState", "core.key_spaces", "to recognise any test runner"),
    ("django.test.runner", "_worker_id", "core.key_spaces", "to tell parallel processes apart"),
    (
        "django.db.migrations.recorder:MigrationRecorder",
        "ensure_schema migration_qs",
        "core.key_spaces",
        "to mark a test database with a row that a flush keeps",
    ),
    (
        "django.test:SimpleTestCase",
        "_pre_setup _post_teardown",
        "testing.mixin",
        "to set up even if a test case's setUp() does not call super()",
    ),
    # The rest of Django
    (lambda: gettext_lazy("a"), "_proxy____cast", "core.conversions", "to evaluate a lazy value"),
    (lambda: TaskResult, "_return_value", "backend.results", "to fill in a result"),
    (
        "django.contrib.admin.views.main:ChangeList",
        "get_filters_params get_query_string get_results",
        "admin.records.changelist",
        "to page through records without counting them",
    ),
    (
        "django.contrib.admin",
        "options.IncorrectLookupParameters utils.quote utils.unquote",
        "admin",
        "to refuse a bad filter and to build URLs as the admin does",
    ),
    (
        "django.utils.autoreload",
        "StatReloader.watch_dir StatReloader.snapshot_files",
        "worker.supervisor.reloader",
        "to watch the files that runserver watches",
    ),
    (
        "django.conf:settings",
        "_wrapped.is_overridden",
        "core.discovery",
        "to read the project's settings without their warnings",
    ),
    (
        "django.core.serializers.xml_serializer",
        "Serializer.handle_field Deserializer._handle_object",
        "models.fields",
        "to escape text only when this module asks for it",
    ),
    ("django.db.migrations:Migration", "apply", "core.text", "to see that a migration is running"),
    (
        "django.db.migrations.graph:MigrationGraph",
        "leaf_nodes",
        "core.text",
        "to name our latest migration",
    ),
    # The standard library
    (
        "asyncio",
        "_get_running_loop _set_running_loop",
        "worker.execution.invoke",
        "to clear a loop that a task has left running",
    ),
    (
        "multiprocessing.heap",
        "Arena._dir_candidates",
        "worker.runtime.shared_state",
        "to do without /dev/shm",
    ),
    (
        "multiprocessing.resource_tracker",
        "ensure_running",
        "worker.supervisor.child_process",
        "to start the tracker before the first child",
    ),
    (
        "multiprocessing.util",
        "Finalize.still_active",
        "broker.connection.disposable",
        "to clean up in parallel test processes, which skip atexit",
    ),
    (
        "logging",
        "_lock root.manager.loggerDict",
        "worker.runtime.logs",
        "to release the locks of an interrupted thread",
    ),
    (ArgumentParser, "_actions", "management.commands.delayq", "to repeat Django's options"),
    # Other packages
    (lambda: async_to_sync(asyncio.sleep), "awaitable", "api.task", "to name a task after it"),
    (
        "asgiref.sync:SyncToAsync",
        "context_to_thread_executor",
        "worker.execution.event_loop",
        "to tell whether an async task has used a thread",
    ),
    (upstash_client, "_http._client", "broker.connection.upstash", "to set a timeout"),
    (
        "redis.connection",
        "DefaultParser.parse_error",
        "broker.connection.upstash",
        "to raise redis-py's errors for REST replies",
    ),
    ("redis.crc", "key_slot", "broker.connection.cluster", "to compute a key's hash slot"),
    ("redis.utils", "HIREDIS_AVAILABLE", "broker.connection.topology", "to detect hiredis"),
    (
        "django_redis.pool",
        "get_connection_factory ConnectionFactory.make_connection_params "
        "ConnectionFactory.get_connection_pool",
        "broker.connection.endpoint",
        "to connect as a cache alias does",
    ),
]


@pytest.mark.parametrize(
    ("owner", "attributes", "module", "why"), PARTS, ids=[part[1].split()[0] for part in PARTS]
)
def test_the_dependency_still_has_the_part(owner, attributes, module, why):
    # The table must follow a module that moves.
    assert find_spec(f"django_delayq.{module}")
    found = resolve_name(owner) if isinstance(owner, str) else owner()
    try:
        attrgetter(*attributes.split())(found)
    except AttributeError as error:
        pytest.fail(f"django_delayq.{module} needs this ({why}): {error}")
