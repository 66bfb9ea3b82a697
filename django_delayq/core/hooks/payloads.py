"""Reads and writes the hooks' values, which a payload keeps in its overrides by hook name."""

import json
from collections.abc import Mapping
from typing import Any

from .. import codec
from ..job import read_overrides

CONTEXT = "context"


def add_context(payload: bytes, context: Mapping[str, Any], limit: int) -> bytes:
    """Adds the hooks' values to a payload. They must have been through `codec.flatten`."""
    parts: list[Any] = [*json.loads(payload), {}, {}]
    args, kwargs, overrides = parts[:3]
    return codec.dump([args, kwargs, {**overrides, CONTEXT: context}], limit)


def stored_context(payload: bytes) -> Any:
    """The hooks' values as raw JSON, without running a project's decoders, or None."""
    # Most payloads have none, and need no parsing.
    return read_overrides(payload).get(CONTEXT) if CONTEXT.encode() in payload else None


def without_context(payload: bytes) -> bytes:
    """The payload as it was before `add_context`."""
    if stored_context(payload) is None:
        return payload
    args, kwargs, overrides = json.loads(payload)
    del overrides[CONTEXT]
    parts = [args, kwargs, overrides] if overrides else [args, kwargs] if kwargs else [args]
    return codec.dump(parts, len(payload))
