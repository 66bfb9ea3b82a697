"""Arguments and return values, which Django limits to JSON's types."""

from typing import Any

from ..core import codec
from ..core.conf import get_config
from ..exceptions import InvalidReturnValue, UndecodableReturnValue
from .framework import normalize_json


def to_json_types(value: object) -> Any:
    return _exact(normalize_json(value))


def storable_return_value(value: object) -> Any:
    """Validates a return value. A bad one fails the task: Django has no success without one."""
    try:
        plain = to_json_types(value)
        codec.encode(plain, get_config().max_payload)
    except codec.EncodeError as refusal:
        raise InvalidReturnValue(f"The return value {refusal}") from None
    except (RecursionError, TypeError, ValueError) as error:
        kind = UndecodableReturnValue if isinstance(error, ValueError) else InvalidReturnValue
        raise kind(f"The return value must be of JSON's types. {error}") from None
    return plain


def _exact(value: object) -> object:
    """Converts subclasses such as enums to the built-in types, even if they are registered."""
    match value:
        case dict():
            return {_exact(key): _exact(item) for key, item in value.items()}
        case list():
            return [_exact(item) for item in value]
        case bool():
            return value
        case int():
            return int.__int__(value)
        case float():
            return float.__float__(value)
        case str():
            return str.__str__(value)
    return value
