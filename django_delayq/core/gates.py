"""Stores a waiting job that only the resolver may release, such as one with `when="failed"`.

Every release unblocks a job once the jobs in its payload's `after` have succeeded, and cancels it
if one cannot. So a gated job names only itself there, and keeps its prerequisites in `awaits`.
Workers of the first release then leave it waiting.
"""

import json
import sys
from typing import Any

from . import codec, fields

_AFTER, _AWAITS = fields.PREREQUISITES.name, fields.GATED_PREREQUISITES.name


def split_payload(payload: bytes) -> tuple[list[Any], Any, dict[str, Any]]:
    """A payload's arguments, keywords and overrides as raw JSON."""
    parts: list[Any] = [*json.loads(payload), {}, {}]
    args, kwargs, overrides = parts[:3]
    return args, kwargs, dict(overrides)


def join_payload(args: list[Any], kwargs: Any, overrides: dict[str, Any]) -> bytes:
    # MAX_PAYLOAD was checked at the call, and what the package adds must not refuse a job.
    return codec.dump([args, kwargs, overrides], sys.maxsize)


def gated(payload: bytes, job_id: str, **more: object) -> bytes:
    args, kwargs, overrides = split_payload(payload)
    gate = {_AFTER: [job_id], _AWAITS: overrides.get(_AFTER, [])}
    return join_payload(args, kwargs, overrides | gate | more)


def ungated(payload: bytes, *names: str) -> bytes:
    """Undo `gated`, given the names of the overrides that it added."""
    args, kwargs, overrides = split_payload(payload)
    overrides[_AFTER] = overrides.pop(_AWAITS)
    for name in names:
        del overrides[name]
    return join_payload(args, kwargs, overrides)
