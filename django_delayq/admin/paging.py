"""Cursor pagination of listings, so that a deep page costs no more than the first."""

import base64
import json
import math
import time
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from ..broker import Cursor, ListingEntry
from ..core.job import StoredJob

SIZE = 50
# A search stops after this long, and offers to continue.
SECONDS = 3

Cursors = Mapping[str, Cursor]


class Page(NamedTuple):
    found: list[tuple[StoredJob, int]]  # each job with the time by which it is sorted
    next: str = ""
    is_cut_short: bool = False


def take(
    entries: Iterable[ListingEntry],
    after: Cursors,
    matches: Callable[[StoredJob], bool],
    max_skipped: int | None = None,
) -> Page:
    """Takes a page of matches. It is cut short after SECONDS, or `max_skipped` other entries."""
    cursors, found = dict(after), list[tuple[StoredJob, int]]()
    deadline = time.monotonic() + SECONDS
    for count, entry in enumerate(entries, 1):
        if entry.job and matches(entry.job):
            if len(found) == SIZE:
                return Page(found, to_text(cursors))
            found.append((entry.job, entry.time))
        cursors[entry.source] = entry.cursor
        if time.monotonic() > deadline or count - len(found) == max_skipped:
            return Page(found, to_text(cursors), is_cut_short=True)
    return Page(found)


def to_text(cursors: Cursors) -> str:
    plain = {name: [score, member.decode("latin-1")] for name, (score, member) in cursors.items()}
    return base64.urlsafe_b64encode(json.dumps(plain, separators=(",", ":")).encode()).decode()


def from_text(text: str) -> Cursors:
    """Parses the output of `to_text`. Anything else gives no cursors, meaning the first page."""
    try:
        plain = json.loads(base64.urlsafe_b64decode(text)).items()
        cursors = {
            name: (float(score), member.encode("latin-1")) for name, (score, member) in plain
        }
    except (AttributeError, OverflowError, RecursionError, TypeError, ValueError):
        return {}
    is_sound = all(math.isfinite(score) and abs(score) < 2**53 for score, _ in cursors.values())
    return cursors if is_sound else {}
