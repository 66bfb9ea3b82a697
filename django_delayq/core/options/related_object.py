"""Names the model instance that a job is about, as "<app>.<model>:<primary key>"."""

import hashlib
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import DEFAULT_DB_ALIAS, connections, router
from django.db.models import CompositePrimaryKey, Model

from ...exceptions import InvalidOption
from ..conversions import to_plain

MAX_LENGTH = 255

_MAX_KEY = 100
_HASHED = "#"


def label_of(instance: object) -> str:
    if not isinstance(instance, Model):
        # Not type(), which would name the wrapper of a lazy object such as request.user.
        kind = instance.__class__.__name__
        what = f"the class {instance.__name__}" if isinstance(instance, type) else kind
        raise InvalidOption(
            f"about must be a model instance, not {what}. Pass the object itself, as in "
            "about=order."
        )
    model, pk = instance._meta.label, instance.pk
    if any(map(_is_unset, pk if isinstance(pk, tuple) else [pk])):
        raise InvalidOption(f"about is a {model} without a primary key. Save it first.")
    field = key_field(instance._meta.model)
    try:
        key = _as_text(field, pk)
    except ValidationError:
        raise InvalidOption(
            f"about is a {model} whose primary key cannot be {pk!r:.80}. Pass a saved object."
        ) from None
    if len(key) > _MAX_KEY or not key.isprintable() or key.startswith(_HASHED):
        key = _HASHED + hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()
    return f"{field.model._meta.label_lower}{_tenant_suffix(field.model)}:{key}"[-MAX_LENGTH:]


def key_field(model: type[Model]) -> Any:
    """The primary key that labels use. A proxy or a child is its parent under another name."""
    field: Any = model._meta.pk
    while field.remote_field and field.remote_field.parent_link:
        field = field.related_model._meta.pk
    return field


def _tenant_suffix(model: type[Model]) -> str:
    """Names the django-tenants schema that has the model's table, since its keys repeat in each."""
    alias = getattr(settings, "TENANT_DB_ALIAS", DEFAULT_DB_ALIAS)
    public = getattr(settings, "PUBLIC_SCHEMA_NAME", "public")
    schema = getattr(connections[alias], "schema_name", public)
    return f"@{schema}" if schema != public and router.allow_migrate_model(alias, model) else ""


def _is_unset(pk: object) -> bool:
    # Until it is saved, a key with a db_default is an expression.
    return pk is None or to_plain(pk) == "" or hasattr(pk, "resolve_expression")


def _as_text(field: Any, pk: Any) -> str:
    """Normalizes a primary key, so that 4711 and "4711", or two forms of a UUID, are equal."""
    if isinstance(field, CompositePrimaryKey):
        return ",".join(map(_as_text, field.fields, pk))
    return str(to_plain(field.to_python(to_plain(pk))))


def split(label: str) -> tuple[str, str | None]:
    """The model's label, and the primary key unless only a hash of it is known."""
    model, _, key = label.partition(":")
    return model.partition("@")[0], None if key.startswith(_HASHED) else key
