"""Reads JSON as people type it: also with single or smart quotes, and True, False and None."""

import json
import re
from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext

_NOT_JSON = {"True": "true", "False": "false", "None": "null", "\uff0c": ",", "\uff1a": ":"}
_TOKENS = re.compile(
    r'"(?:[^"\\]|\\.)*+"'
    r"|'((?:[^'\\]|\\.)*+)'"
    r"|[\u201c-\u201e]([^\u201c-\u201e]*+)[\u201c\u201d]"
    r"|[\u2018-\u201a]([^\u2018-\u201a]*+)[\u2018\u2019]"
    rf"|{'|'.join(_NOT_JSON)}"
)


def parse(text: str) -> Any:
    """Like `load`, but raises a ValidationError with the cause."""
    try:
        return load(text)
    except json.JSONDecodeError as error:
        message = gettext("This is not valid JSON. Line %(line)s, column %(column)s: %(cause)s.")
        place = {"line": error.lineno, "column": error.colno, "cause": error.msg}
        raise ValidationError(message % place) from None
    except (RecursionError, ValueError):
        message = gettext("A number is too large or not finite, or the values are nested too deep.")
        raise ValidationError(message) from None


def load(text: str) -> Any:
    value = json.loads(_TOKENS.sub(_as_json, text))
    json.dumps(value, allow_nan=False)
    return value


def _as_json(token: re.Match[str]) -> str:
    if token.lastindex is None:
        return _NOT_JSON.get(token[0], token[0])
    escapes = {"\\'": "'", '"': '\\"'}
    inside = re.sub(r'\\.|"', lambda found: escapes.get(found[0], found[0]), token[token.lastindex])
    return f'"{inside}"'
