"""Indexes that differ by database. The migrations import them, so their names must stay."""

from typing import Any

from django.db import models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.backends.ddl_references import Statement

from ..core.job import FAILURE_KINDS


class SparseIndex(models.Index):
    """An index that, on PostgreSQL, leaves out the rows in which an optional column is empty.

    PostgreSQL writes to every index on an update. MySQL has no partial indexes, and SQLite would
    use one only for a query that repeats its condition.
    """

    def create_sql(
        self,
        model: type[models.Model],
        schema_editor: BaseDatabaseSchemaEditor,
        using: str = "",
        **kwargs: Any,
    ) -> Statement:
        condition = None
        if schema_editor.connection.vendor == "postgresql":
            indexed = (f for f in model._meta.fields if f.name in self.fields)
            [optional] = [f for f in indexed if f.blank and not f.primary_key]
            condition = ~models.Q((optional.name, None if optional.null else ""))
        index = models.Index(fields=self.fields, name=self.name, condition=condition)
        return index.create_sql(model, schema_editor, using, **kwargs)


class ChangesIndex(models.Index):
    """An index that, on PostgreSQL, has only the outbox's changes, by their queue as an expression.

    The statistics of an outbox are seldom right, so each of its queries must fit one index only.
    """

    def create_sql(
        self,
        model: type[models.Model],
        schema_editor: BaseDatabaseSchemaEditor,
        using: str = "",
        **kwargs: Any,
    ) -> Statement:
        if schema_editor.connection.vendor != "postgresql":
            return super().create_sql(model, schema_editor, using, **kwargs)
        queue = models.Func("queue", template="(%(expressions)s || '')")
        others = [name for name in self.fields if name not in ("queue", "is_change")]
        index = models.Index(queue, *others, name=self.name, condition=models.Q(is_change=True))
        return index.create_sql(model, schema_editor, using, **kwargs)


class FailuresIndex(models.Index):
    """An index of only the events that are failures. On MySQL it has every event."""

    def create_sql(
        self,
        model: type[models.Model],
        schema_editor: BaseDatabaseSchemaEditor,
        using: str = "",
        **kwargs: Any,
    ) -> Statement:
        condition = None
        if schema_editor.connection.features.supports_partial_indexes:
            # SQLite sees that a query for one kind fits an OR, but not that it fits an IN.
            condition = models.Q(*(("kind", str(kind)) for kind in FAILURE_KINDS), _connector="OR")
        index = models.Index(fields=self.fields, name=self.name, condition=condition)
        return index.create_sql(model, schema_editor, using, **kwargs)


class PausedIndex(models.Index):
    """An index of only the paused schedules, so no tick writes to it. On MySQL it has them all."""

    def create_sql(
        self,
        model: type[models.Model],
        schema_editor: BaseDatabaseSchemaEditor,
        using: str = "",
        **kwargs: Any,
    ) -> Statement:
        if not schema_editor.connection.features.supports_partial_indexes:
            return super().create_sql(model, schema_editor, using, **kwargs)
        others = [name for name in self.fields if name != "is_paused"]
        index = models.Index(fields=others, name=self.name, condition=models.Q(is_paused=True))
        return index.create_sql(model, schema_editor, using, **kwargs)
