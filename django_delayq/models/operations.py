"""Migration operations that keep a large table writable. The migrations import them by name."""

from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.migrations.state import ProjectState


class AddFieldInPlace(migrations.AddField):
    """Adds a column with a constant `db_default`. On SQLite, Django would copy the whole table."""

    def database_forwards(
        self,
        app_label: str,
        schema_editor: BaseDatabaseSchemaEditor,
        from_state: ProjectState,
        to_state: ProjectState,
    ) -> None:
        model = to_state.apps.get_model(app_label, self.model_name)
        if schema_editor.connection.vendor != "sqlite":
            super().database_forwards(app_label, schema_editor, from_state, to_state)
        elif self.allow_migrate_model(schema_editor.connection.alias, model):
            field = model._meta.get_field(self.name)
            BaseDatabaseSchemaEditor.add_field(schema_editor, model, field)


class DropForeignKeyConstraint(migrations.AlterField):
    """Sets `db_constraint=False`. SQLite keeps the constraint, or Django would copy the table."""

    def database_forwards(
        self,
        app_label: str,
        schema_editor: BaseDatabaseSchemaEditor,
        from_state: ProjectState,
        to_state: ProjectState,
    ) -> None:
        if schema_editor.connection.vendor != "sqlite":
            super().database_forwards(app_label, schema_editor, from_state, to_state)


class AddIndexOnline(migrations.AddIndex):
    """Adds an index while PostgreSQL goes on writing the table, as MySQL does unasked.

    The migration must not be atomic. If it is interrupted, it can be run again.
    """

    def database_forwards(
        self,
        app_label: str,
        schema_editor: BaseDatabaseSchemaEditor,
        from_state: ProjectState,
        to_state: ProjectState,
    ) -> None:
        database = schema_editor.connection
        model = to_state.apps.get_model(app_label, self.model_name)
        if not self.allow_migrate_model(database.alias, model):
            return
        is_concurrent = database.vendor == "postgresql" and not database.in_atomic_block
        options = {"concurrently": True} if is_concurrent else {}
        # An interrupted build leaves an index that PostgreSQL never uses.
        if not schema_editor.collect_sql:
            with database.cursor() as cursor:
                existing = database.introspection.get_constraints(cursor, model._meta.db_table)
            if self.index.name in existing:
                schema_editor.remove_index(model, self.index, **options)
        schema_editor.add_index(model, self.index, **options)
