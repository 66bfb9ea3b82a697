"""A queue's dead letters a page at a time, oldest first. A page costs the same at any depth."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..broker import get_server, wire
from ..jobs import StoredJob

# The millisecond of a death and, in hexadecimal, the entry that died then.
_CURSOR = re.compile(r"([0-9]{1,16})-((?:[0-9a-f]{2})*)")


class Page(NamedTuple):
    jobs: list[StoredJob]
    cursor: str


def redis_now(queue: str) -> int:
    return int(get_server().run("lanes", queue)[0])


def pages(queue: str, after: str = "", died_by: int | None = None) -> Iterator[Page]:
    """`after` is an earlier page's cursor. Any other text means the beginning."""
    given = _CURSOR.fullmatch(after)
    score, member = (given[1].encode(), bytes.fromhex(given[2])) if given else (b"0", b"")
    last = "+inf" if died_by is None else died_by
    while reply := get_server().run("page_sorted", queue, "dead", score, member, last):
        score, member, *entries = reply
        jobs = [wire.parse_job(queue, entry) for entry in entries]
        yield Page(jobs, f"{score.decode()}-{member.hex()}")
