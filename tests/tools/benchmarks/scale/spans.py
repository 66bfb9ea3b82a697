"""A task that tells when each of its jobs began and ended, without slowing them down."""

import threading
import time
from collections import deque
from typing import NamedTuple

from django_delayq import delayed_task
from tests.project.journal import note

_unwritten = deque()
_has_writer = threading.Lock()


class Span(NamedTuple):
    pid: int
    seconds: float
    began: float
    ended: float


@delayed_task(queue="bench", keep_result=0)
def work(seconds):
    began = time.time()
    if seconds:
        time.sleep(seconds)
    _unwritten.append((seconds, began, time.time()))
    if _has_writer.acquire(blocking=False):
        threading.Thread(target=_write, daemon=True).start()


def _write():
    while True:
        time.sleep(0.2)
        if spans := [_unwritten.popleft() for _ in range(len(_unwritten))]:
            note("spans", spans=spans)


def read(journal):
    entries = journal.entries("spans")
    return [Span(entry["pid"], *span) for entry in entries for span in entry["spans"]]


def longest_idleness(spans, pids):
    """The longest that one of the workers ran no job, while another job had yet to begin."""
    first, last = min(span.began for span in spans), max(span.began for span in spans)
    longest = 0
    for pid in pids:
        busy_until = first
        for began, ended in sorted((span.began, span.ended) for span in spans if span.pid == pid):
            longest, busy_until = max(longest, began - busy_until), max(busy_until, ended)
        longest = max(longest, last - busy_until)
    return longest
