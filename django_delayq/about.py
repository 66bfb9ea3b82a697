"""Names the model instance that a job is about, as "<app>.<model>:<primary key>"."""

import hashlib
from typing import Any

from django.db.models import Model

from .exceptions import InvalidOption

MAX_LENGTH = 255

_MAX_KEY = 100
_HASHED = "#"


def label_of(instance: object) -> str:
    if not isinstance(instance, Model):
        raise InvalidOption(
            f"about must be a model instance, not {type(instance).__name__}. Pass the order "
            "itself, not its id."
        )
    if instance.pk is None or instance.pk == "":
        raise InvalidOption(
            f"about is a {instance._meta.label} without a primary key. Save it first."
        )
    # A proxy, or a child that shares its parent's key, is the same object under another name.
    field: Any = instance._meta.pk
    while field.remote_field and field.remote_field.parent_link:
        field = field.related_model._meta.pk
    # "4711" and 4711 are one key, as are the spellings of a UUID.
    key = str(field.to_python(instance.pk))
    if len(key) > _MAX_KEY or not key.isprintable() or key.startswith(_HASHED):
        key = _HASHED + hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()
    return f"{field.model._meta.label_lower}:{key}"[-MAX_LENGTH:]


def split(label: str) -> tuple[str, str | None]:
    """The model's label, and the primary key unless only a hash of it is known."""
    model, _, key = label.partition(":")
    return model, None if key.startswith(_HASHED) else key
