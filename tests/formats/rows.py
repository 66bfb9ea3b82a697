"""The package's tables as plain rows, which fit the migration that was the latest at the time."""

from contextlib import contextmanager

from django.apps import apps
from django.core.management.color import no_style
from django.db import connections, transaction
from django.db.migrations.executor import MigrationExecutor

APP = "django_delayq"


def latest_migration():
    [(_, name)] = MigrationExecutor(connections["default"]).loader.graph.leaf_nodes(APP)
    return name


def dump(alias):
    for model in apps.get_app_config(APP).get_models():
        if model._meta.managed and not model._meta.proxy:
            for row in model.objects.using(alias).order_by("pk"):
                fields = model._meta.concrete_fields
                yield [alias, model.__name__, {f.attname: _plain(f, row) for f in fields}]


@contextmanager
def back_at(alias, migration):
    """Migrates back for the block, and gives the models as they then are."""
    try:
        yield _migrate(connections[alias], migration)
    finally:
        _migrate(connections[alias], latest_migration())


def load(alias, migration, rows):
    """Migrates back, inserts the pairs of model and values, and migrates forward again."""
    database = connections[alias]
    with back_at(alias, migration) as then:
        with transaction.atomic(alias), database.constraint_checks_disabled():
            for name, values in rows:
                model = then.get_model(APP, name)
                field = model._meta.get_field
                typed = {column: field(column).to_python(value) for column, value in values.items()}
                model.objects.using(alias).create(**typed)
        with database.cursor() as cursor:
            for reset in database.ops.sequence_reset_sql(no_style(), then.get_models()):
                cursor.execute(reset)


def _migrate(database, name):
    """Returns the models as they then are."""
    executor = MigrationExecutor(database)
    executor.migrate([(APP, name)])
    return executor.loader.project_state((APP, name)).apps


def _plain(field, row):
    value = field.value_from_object(row)
    return value if isinstance(value, str | int | float | None) else field.value_to_string(row)
