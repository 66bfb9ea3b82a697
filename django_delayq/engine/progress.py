"""Sends tasks' progress to Redis from a thread, so that a report never blocks or fails a task."""

import logging
import math
import os
import threading
import time
from collections import defaultdict
from contextlib import suppress
from decimal import Decimal
from numbers import Integral, Real
from queue import SimpleQueue

from ..broker import get_store, in_batches
from ..core import runtime
from ..core.job import Progress, Report, StoredJob
from ..core.text import storable
from ..exceptions import BrokerUnavailable, InvalidOption

logger = logging.getLogger("django_delayq.worker")

_PAUSE = 0.25
_MAX_NOTE = 200


class _Sender:
    """Sends each attempt's latest report. It has no lock: a timeout may strike a task anywhere."""

    def __init__(self) -> None:
        # Keyed by claim, since a lost attempt may still run beside the one that replaced it.
        self.latest: dict[str, Report] = {}
        self.wakes: SimpleQueue[threading.Event | None] = SimpleQueue()

    def run(self) -> None:
        if _senders.setdefault(os.getpid(), self) is not self:
            return
        while True:
            waiters = [self.wakes.get()]
            while not self.wakes.empty():
                waiters.append(self.wakes.get())
            self.send()
            for waiter in filter(None, waiters):
                waiter.set()
            time.sleep(_PAUSE)

    def send(self) -> None:
        by_queue = defaultdict(list)
        for claim_id in list(self.latest):
            report = self.latest.pop(claim_id)
            by_queue[report.job.queue].append(report)
        for queue, reports in by_queue.items():
            try:
                for batch in in_batches(reports, lambda report: len(report.job.payload)):
                    get_store(queue).save_progress(batch)
            except BrokerUnavailable:
                # Keep the reports for a retry, since the task's next one may never come.
                for report in reports:
                    self.latest.setdefault(report.job.claim_id, report)
                self.wakes.put(None)
            except Exception as error:
                logger.debug("Dropped reports of progress in the queue %s: %r", queue, error)


# Keyed by process id, since a thread does not survive a fork.
_senders: dict[int, _Sender] = {}


def report(
    job: StoredJob, done: object, total: object, note: object, *, has_committed: bool = False
) -> None:
    progress = Progress(
        _amount(done, "done"),
        None if total is None else _amount(total, "total"),
        "" if note is None else storable(str(note), _MAX_NOTE),
    )
    if (held := runtime.current.held_progress) is not None:
        held[job.claim_id] = Report(job, progress, has_committed)
    elif sender := _senders.get(os.getpid()) or _start_sender():
        unsent = sender.latest.get(job.claim_id)
        has_committed = has_committed or bool(unsent and unsent.has_committed)
        sender.latest[job.claim_id] = Report(job, progress, has_committed)
        if sender.wakes.empty():
            sender.wakes.put(None)


def _start_sender() -> _Sender | None:
    """Start the thread before registering its sender, so that no error leaves a dead sender."""
    sender = _Sender()
    try:
        threading.Thread(target=sender.run, name="delayq-progress", daemon=True).start()
    except RuntimeError:
        return None
    return _senders.setdefault(os.getpid(), sender)


def flush(timeout: float) -> None:
    """Wait until the reports so far have been sent, or Redis has failed to take them."""
    if sender := _senders.get(os.getpid()):
        sender.wakes.put(sent := threading.Event())
        sent.wait(timeout)


def send_held() -> None:
    """Send the reports that the runtime has collected, on the calling thread."""
    if held := runtime.current.held_progress:
        sender = _Sender()
        sender.latest = held
        sender.send()


def _amount(value: object, name: str) -> float:
    if isinstance(value, Real | Decimal):
        with suppress(OverflowError, ValueError):
            if 0 <= float(value) < math.inf:
                return int(value) if isinstance(value, Integral) else float(value)
    raise InvalidOption(f"progress() takes a number of 0 or more as {name}, not {value!r:.80}.")
