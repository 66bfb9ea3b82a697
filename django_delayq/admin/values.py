"""Stored arguments and results as text that reads like Python.

It works on the stored JSON alone, so that looking at a job never runs a project's decoders.
"""

import base64
import json
from inspect import Parameter
from itertools import takewhile, zip_longest
from typing import Any

from .. import registry
from ..audit.rows import as_text
from ..jobs import MALFORMED
from ..wording import storable

_LIMIT = 50_000
_UNREADABLE = (RecursionError, TypeError, ValueError)
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_CLASS_NAMES = {"$decimal": "Decimal", "$uuid": "UUID"}


def arguments(task: str, payload: bytes, separator: str) -> str:
    """A payload that holds no call is shown as the bytes that it is."""
    try:
        text = as_text(payload) if task == MALFORMED else separator.join(_call(task, payload))
    except _UNREADABLE:
        text = as_text(payload)
    return storable(text, _LIMIT)


def result(encoded: bytes) -> str:
    try:
        text = _show(json.loads(encoded))
    except _UNREADABLE:
        text = as_text(encoded)
    return storable(text, _LIMIT)


def _call(task: str, payload: bytes) -> list[str]:
    match json.loads(payload):
        case [list(args)]:
            named = []
        case [list(args), {"$dict": list(pairs)}, *_]:
            named = pairs
        case [list(args), dict(kwargs), *_]:
            named = list(kwargs.items())
        case _:
            raise ValueError
    given = [*zip_longest(_parameter_names(task)[: len(args)], args), *named]
    return [f"{name}={_show(value)}" if name else _show(value) for name, value in given]


def _parameter_names(task: str) -> list[str]:
    declaration = registry.find(task)
    parameters = declaration.signature.parameters.values() if declaration else ()
    return [found.name for found in takewhile(lambda p: p.kind in _POSITIONAL, parameters)]


def _show(value: Any) -> str:
    if isinstance(value, list):
        return f"[{_items(value)}]"
    if not isinstance(value, dict):
        return repr(value)
    if len(value) == 1 and (tag := next(iter(value))).startswith("$"):
        return _tagged(tag, value[tag])
    return _tagged("$dict", value.items())


def _tagged(tag: str, content: Any) -> str:
    match tag:
        case "$dict":
            return "{" + ", ".join(f"{_show(key)}: {_show(item)}" for key, item in content) + "}"
        case "$tuple":
            return f"({_items(content)}{',' if len(content) == 1 else ''})"
        case "$set":
            return f"{{{_items(content)}}}" if content else "set()"
        case "$bytes":
            return repr(base64.b64decode(content))
        case "$int":
            return hex(int(content, 16))
    inside = _items(content) if tag == "$timedelta" else _show(content)
    return f"{_CLASS_NAMES.get(tag) or tag.lstrip('$:')}({inside})"


def _items(values: Any) -> str:
    return ", ".join(map(_show, values))
