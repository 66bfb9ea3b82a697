"""Custom fields and expressions. The migrations import them, so their names must stay."""

import re
import sys
from typing import TYPE_CHECKING, Any

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.sql.compiler import SQLCompiler

from ..core.options.related_object import label_of

if TYPE_CHECKING:
    _CharField = models.CharField[str, str]
    _TextField = models.TextField[str, str]
    _Field = models.Field[str, str]
else:
    _CharField, _TextField, _Field = models.CharField, models.TextField, models.Field

# XML cannot hold these, or reads them back as others. Django also strips white space at the ends.
_UNSAFE_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff\u241b]|\A\s|\s\Z")
_ESCAPED = re.compile(r"\u241b([0-9a-f]{4})")


class _ExactInXml(_Field):
    """Escapes text for XML fixtures, as U+241B and four hex digits, so that it loads as it was."""

    def value_to_string(self, obj: models.Model) -> str:
        text = super().value_to_string(obj)
        if not _is_called_for_xml():
            return text
        return _UNSAFE_IN_XML.sub(lambda found: f"\u241b{ord(found[0]):04x}", text)

    def to_python(self, value: Any) -> Any:
        if _is_called_for_xml():
            return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), value)
        return super().to_python(value)

    def deconstruct(self) -> Any:
        """The column is an ordinary one, so migrations name Django's own field."""
        name, _, args, kwargs = super().deconstruct()
        return name, f"django.db.models.{self.get_internal_type()}", args, kwargs


def _is_called_for_xml() -> bool:
    # Other formats, and every query, call the same methods, and must get the text unchanged.
    return bool(sys._getframe(2).f_globals["__name__"] == "django.core.serializers.xml_serializer")


class AnyCharField(_ExactInXml, _CharField):
    """Short text that comes from users, and so may have any character."""


class AnyTextField(_ExactInXml, _TextField):
    """Long text that comes from users, and so may have any character."""


class TaskField(AnyCharField):
    """A task's name. A query may give the task itself."""

    def get_prep_value(self, value: Any) -> Any:
        return super().get_prep_value(value and task_name(value))


def task_name(task: object) -> str:
    # A task of django.tasks has the name of its function as `name`.
    return str(getattr(task, "module_path", None) or getattr(task, "name", task))


class AboutField(AnyCharField):
    """The label of an object. A query may give the object itself."""

    def get_prep_value(self, value: Any) -> Any:
        return super().get_prep_value(label_of(value) if isinstance(value, models.Model) else value)


class JobIdField(_CharField):
    """A job id. PostgreSQL compares it bytewise, since its usual collations slow index writes."""

    def db_type(self, connection: BaseDatabaseWrapper) -> str | None:
        if connection.vendor == "postgresql":
            # For "varchar", Django would add an index for LIKE, which this collation does not need.
            return f"character varying({self.max_length})"
        return super().db_type(connection)

    def db_parameters(self, connection: BaseDatabaseWrapper) -> Any:
        parameters = super().db_parameters(connection)
        return {**parameters, "collation": "C"} if connection.vendor == "postgresql" else parameters


class TransactionId(models.Func):
    """The id of the transaction that writes a row on PostgreSQL, and 0 elsewhere."""

    template = "0"
    output_field = models.BigIntegerField()

    def as_postgresql(self, compiler: SQLCompiler, connection: BaseDatabaseWrapper) -> Any:
        return self.as_sql(compiler, connection, template="txid_current()")
