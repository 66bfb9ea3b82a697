"""What every contender's tasks do. They report through a pipe, so no figure is a queue's word."""

import itertools
import json
import os
import threading
import time

NOTES = "BENCH_NOTES"

_starts = itertools.count(1)
_lateness = []
_lock = threading.Lock()


def count(total):
    """Notes the start of the first job and of the last. One process must run them all."""
    start = next(_starts)
    if start == 1:
        _note("first")
    if start == total:
        _note("last")


def arrive(due_ms, total):
    """Notes how late each of `total` timers was, once all have come."""
    late = round(time.time() * 1000 - due_ms, 3)
    with _lock:
        _lateness.append(late)
        if len(_lateness) == total:
            _note("arrived", lateness=_lateness)
            _lateness.clear()


def work(number, seconds):
    _note("began", number=number)
    time.sleep(seconds)
    _note("done", number=number)


def _note(what, **details):
    line = json.dumps({"what": what, "time": time.time(), **details})
    with open(os.environ[NOTES], "w") as pipe:
        pipe.write(line + "\n")
