"""Builds the payload of a conditional job: one with `when="finished"` or `when="failed"`.

The first release's workers know no `when`. They start a job once the jobs in its payload's `after`
have succeeded, and cancel it if one cannot. So a conditional job names only itself there, which
keeps it waiting, and has its prerequisites in `awaits`. A handler's placeholder does the same.
"""

import json
import sys
from typing import Any

from . import codec, fields
from .job import read_overrides

_AFTER, _AWAITS = fields.PREREQUISITES.name, fields.HIDDEN_PREREQUISITES.name


def split_payload(payload: bytes) -> tuple[list[Any], Any, dict[str, Any]]:
    """A payload's arguments, keywords and overrides as raw JSON."""
    parts: list[Any] = [*json.loads(payload), {}, {}]
    args, kwargs, overrides = parts[:3]
    return args, kwargs, dict(overrides)


def join_payload(args: list[Any], kwargs: Any, overrides: dict[str, Any]) -> bytes:
    # MAX_PAYLOAD was checked at the call, and what the package adds must not refuse a job.
    return codec.dump([args, kwargs, overrides], sys.maxsize)


def hide_prerequisites(payload: bytes, job_id: str, **more: object) -> bytes:
    """Move the prerequisites from `after` to `awaits`, and add the overrides in `more`."""
    args, kwargs, overrides = split_payload(payload)
    hidden = {_AFTER: [job_id], _AWAITS: overrides.get(_AFTER, [])}
    return join_payload(args, kwargs, overrides | hidden | more)


def is_conditional(payload: bytes, job_id: str) -> bool:
    return read_overrides(payload).get(_AFTER) == [job_id]


def reveal_prerequisites(payload: bytes, *names: str) -> bytes:
    """Undo `hide_prerequisites`, given the names of the overrides that it added."""
    args, kwargs, overrides = split_payload(payload)
    overrides[_AFTER] = overrides.pop(_AWAITS)
    for name in names:
        del overrides[name]
    return join_payload(args, kwargs, overrides)
