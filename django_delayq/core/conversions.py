"""Converts enums, dataclasses, named tuples and subclasses of `str` and `int` to plain data."""

import dataclasses
import functools
from enum import Enum, Flag
from typing import Any

from django.utils import functional

from .text import class_name

_CACHED = (functools.cached_property, functional.cached_property)


def to_plain(value: object) -> Any:
    """A lazy value, or a subclass of `str` or `int`, as the built-in type. Others are unchanged."""
    kind = type(value)
    if kind is str or kind is int or kind is bool:
        return value
    if issubclass(kind, functional.Promise):
        return to_plain(value._proxy____cast())  # type: ignore[attr-defined]
    if not issubclass(kind, (str, int)):
        return value
    if isinstance(value, Enum) and isinstance(value.value, str | int):
        return to_plain(value.value)
    # A subclass may override __str__ or __int__ to return something other than its value.
    return str.__str__(value) if isinstance(value, str) else int.__int__(value)  # type: ignore[arg-type]


def is_convertible(cls: type) -> bool:
    """Whether `to_data` can capture the whole of an instance."""
    if issubclass(cls, Enum) or _is_named_tuple(cls):
        return True
    # A dataclass that inherits from dict, for example, has contents besides its attributes.
    return dataclasses.is_dataclass(cls) and cls.__new__ is object.__new__


def to_data(value: Any) -> Any:
    """An enum member's name, or a dict of the fields of a dataclass or a named tuple.

    Names are stored because positions and `auto()` values shift when a class is edited, and because
    secrets are recognized by name.
    """
    if isinstance(value, Flag):
        named = [bit for bit in type(value) if bit in value]
        unnamed_bits = value.value - sum(bit.value for bit in named)
        return [*(bit.name for bit in named), *([unnamed_bits] if unnamed_bits else [])]
    return value.name if isinstance(value, Enum) else fields_of(value)


def from_data(cls: type[Any], data: Any) -> Any:
    """Rebuilds an instance. Its constructor is not called, since it has already had its effect."""
    if issubclass(cls, Flag):
        return cls(sum(cls[bit].value if isinstance(bit, str) else bit for bit in data))
    if issubclass(cls, Enum):
        if data not in cls.__members__:
            raise LookupError(f"{class_name(cls)} has no member {data}")
        return cls[data]
    if _is_named_tuple(cls):
        data = cls._field_defaults | data
        if changed := data.keys() ^ cls._fields:
            raise LookupError(f"{class_name(cls)} has gained or lost the field {min(changed)}")
        return cls._make(data[name] for name in cls._fields)
    instance = object.__new__(cls)
    for name, item in (_defaults(cls, data) | data).items():
        object.__setattr__(instance, name, item)
    return instance


def fields_of(value: Any) -> dict[str, Any] | None:
    """The attributes of a dataclass instance or a named tuple, or None for any other value."""
    cls = type(value)
    if _is_named_tuple(cls):
        return dict(zip(cls._fields, value, strict=True))
    if not dataclasses.is_dataclass(cls):
        return None
    names = [field.name for field in dataclasses.fields(cls) if hasattr(value, field.name)]
    # __post_init__ may have set attributes that are not fields.
    names += [
        name
        for name in getattr(value, "__dict__", ())
        if not name.startswith("__") and not isinstance(getattr(cls, name, None), _CACHED)
    ]
    return {name: getattr(value, name) for name in names}


def find_subclass(base: type, name: str) -> type | None:
    """The imported subclass with this `class_name`. Nothing is imported by a stored name."""
    # The latest comes first, because @dataclass(slots=True) replaces the class that it decorates.
    subclasses: list[type] = type.__subclasses__(base)
    for cls in reversed(subclasses):
        if found := cls if class_name(cls) == name else find_subclass(cls, name):
            return found
    return None


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_make")


def _defaults(cls: type[Any], data: dict[str, Any]) -> dict[str, Any]:
    """The values of the fields that the dataclass has gained since `data` was stored."""
    defaults = {}
    for field in dataclasses.fields(cls):
        if field.name in data:
            continue
        if field.default_factory is not dataclasses.MISSING:
            defaults[field.name] = field.default_factory()
        elif field.default is not dataclasses.MISSING:
            defaults[field.name] = field.default
        elif field.init:
            raise LookupError(f"{class_name(cls)} has gained {field.name}, which needs a default")
    return defaults
