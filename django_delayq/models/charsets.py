"""Keeps our text exact on MySQL, whatever character set the database or the connection has.

The migrations import from here, so `UseUtf8mb4` must stay.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.migrations.operations.base import Operation
from django.db.migrations.state import ProjectState
from django.db.models import Field

_CHARSET = "utf8mb4"
_EXACT = "utf8mb4_bin"
# These columns hold a PREFIX, and MySQL's usual collations treat "shop" and "Shop" as equal.
_NAMES = ("name", "prefix")
# These identify a schedule, so one customer's key must not match another's.
_SCHEDULE_NAMES = ("task", "key", "timer_queue")
_TEXT_COLUMNS = (
    "SELECT column_name, collation_name FROM information_schema.columns "
    "WHERE table_schema = DATABASE() AND table_name = %s AND collation_name IS NOT NULL"
)

# The other tables hold only ASCII, so that an enqueue never pays for a change of character set.
_HAS_TEXT = re.compile(
    "django_delayq_(jobrecord|jobevent|completionmarker|schedule|journalentry|workflow)"
)
_UTF8MB3 = re.compile(r"\butf8(mb3)?(\b|_)", re.IGNORECASE)
_SESSION = ("character_set_client", "character_set_results", "collation_connection")


class UseUtf8mb4(Operation):
    """Converts the columns that need it. A migration that adds text columns must end with this."""

    reduces_to_sql = False

    def state_forwards(self, app_label: str, state: ProjectState) -> None:
        pass

    def database_forwards(
        self,
        app_label: str,
        schema_editor: BaseDatabaseSchemaEditor,
        from_state: ProjectState,
        to_state: ProjectState,
    ) -> None:
        if schema_editor.connection.vendor != "mysql":
            return
        for model in to_state.apps.get_app_config(app_label).get_models():
            if not self.allow_migrate_model(schema_editor.connection.alias, model):
                continue
            with schema_editor.connection.cursor() as cursor:
                cursor.execute(_TEXT_COLUMNS, [model._meta.db_table])
                collations = dict(cursor.fetchall())
            changes: list[str] = []
            parameters: list[Any] = []
            for field in model._meta.concrete_fields:
                if wanted := _change_for(field, collations.get(field.column)):
                    kind = field.db_type(schema_editor.connection)
                    definition, values = schema_editor.column_sql(model, field)
                    rest = str(definition).removeprefix(str(kind)).replace(" PRIMARY KEY", "")
                    column = schema_editor.quote_name(str(field.column))
                    changes.append(f"MODIFY {column} {kind} {wanted}{rest.replace(' UNIQUE', '')}")
                    parameters += values or ()
            if changes:
                table = schema_editor.quote_name(model._meta.db_table)
                schema_editor.execute(f"ALTER TABLE {table} {', '.join(changes)}", parameters)

    def database_backwards(self, *arguments: Any, **named: Any) -> None:
        """Do nothing, since the earlier release works with the converted columns."""

    def describe(self) -> str:
        return "Use utf8mb4 for text on MySQL"


def _change_for(field: "Field[Any, Any]", collation: str | None) -> str | None:
    # Ids are ASCII, and both ends of a foreign key must keep one character set.
    if collation is None or field.is_relation or field.name == "job_id":
        return None
    is_schedule = field.model._meta.model_name == "schedule"
    if field.name in _NAMES or (is_schedule and field.name in _SCHEDULE_NAMES):
        return None if collation == _EXACT else f"CHARACTER SET {_CHARSET} COLLATE {_EXACT}"
    return None if collation.startswith(_CHARSET) else f"CHARACTER SET {_CHARSET}"


def widen_connection(connection: BaseDatabaseWrapper, **kwargs: object) -> None:
    """On `connection_created`, make our queries use utf8mb4. The project's own are unaffected."""
    # mysqlclient and PyMySQL have the method.
    if connection.vendor != "mysql" or not hasattr(connection.connection, "set_character_set"):
        return
    init_command = connection.settings_dict["OPTIONS"].get("init_command") or ""
    is_narrow = connection.connection.character_set_name() != _CHARSET
    wrappers = connection.execute_wrappers
    if (is_narrow or _UTF8MB3.search(init_command)) and _in_utf8mb4 not in wrappers:
        # Insert it first, since the end of an execute_wrapper() block removes the last wrapper.
        wrappers.insert(0, _in_utf8mb4)


def _in_utf8mb4(
    execute: Callable[..., Any], sql: str, params: Any, many: bool, context: dict[str, Any]
) -> Any:
    if not _HAS_TEXT.search(str(sql)):
        return execute(sql, params, many, context)
    database = context["connection"]
    driver = database.connection
    with database.wrap_database_errors, driver.cursor() as cursor:
        usual = driver.character_set_name()
        cursor.execute(f"SELECT {', '.join(f'@@{name}' for name in _SESSION)}")
        session = cursor.fetchone()
        driver.set_character_set(_CHARSET)
    try:
        return execute(sql, params, many, context)
    finally:
        # This fails only on a broken connection, and must not hide the statement's own outcome.
        with suppress(database.Database.Error), driver.cursor() as cursor:
            driver.set_character_set(usual)
            cursor.execute(f"SET {', '.join(f'{name} = %s' for name in _SESSION)}", session)
