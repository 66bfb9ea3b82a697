"""Shared memory in which a child shows what it is running.

The supervisor can read it while a task holds the child's GIL, and after the child has died.
Times are those of `time.monotonic()`, which all processes of a machine share.
"""

import ctypes
import math
import os
import time
from enum import IntEnum
from multiprocessing import heap
from multiprocessing.sharedctypes import RawArray, RawValue
from typing import NamedTuple

_NOT_BEGUN = 0.0
_FINISHED = -1.0
_STALL_REASON_BYTES = 500

# A job with a concurrency slot must end before its lease can. After these fractions of a lease it
# is interrupted, which allows for one failed renewal, and then its process is killed.
INTERRUPT_AFTER = 0.7
KILL_AFTER = 0.9


# multiprocessing fails if /dev/shm is missing, as on AWS Lambda. Have it use a temporary folder.
if not os.access("/dev/shm", os.W_OK):
    heap.Arena._dir_candidates = []  # type: ignore[attr-defined]


class Phase(IntEnum):
    BOOTING = 0
    SERVING = 1
    LEAVING = 2
    BURST_DONE = 3  # leaving, because its burst found nothing more to do
    GAVE_UP = 4  # leaving, because its burst could not reach Redis
    KILLED = 5  # by its own watchdog, because a job kept its concurrency slot for too long


class AttemptStatus(NamedTuple):
    """An attempt that has begun and is not settled. It has no deadline once it has finished."""

    began: float
    deadline: float | None
    interrupted: bool
    queue: str
    shared_index: int
    # When its lease was last confirmed. Infinity unless it runs and has a concurrency slot.
    confirmed: float
    thread: int  # the system's id of the thread that it has to itself, or 0 for an async job


class Retirement(NamedTuple):
    """A child's resident bytes when it retired (0 for `--max-jobs`), and when it started."""

    size: int
    fresh_size: int
    has_loop_running: int = False  # a flag: it retired because a task left an event loop running


class _Claim(ctypes.Structure):
    _fields_ = (("id", ctypes.c_char * 88),)


class StallReason(NamedTuple):
    cause: str  # what keeps the child from claiming, or "" if nothing does
    queue: str  # the queue that the cause concerns, or "" if it concerns them all
    since: float


class SharedState:
    def __init__(self, capacity: int) -> None:
        self._phase = RawValue(ctypes.c_int, Phase.BOOTING)
        self.last_supervised = RawValue(ctypes.c_double, time.monotonic())  # by the supervisor
        # When the watchdog last ran, and found that not all jobs wait for a blocked event loop.
        self.last_progress = RawValue(ctypes.c_double, time.monotonic())
        # When the dispatcher's current sleep or request should end. Long after that, it is stuck.
        self.busy_until = RawValue(ctypes.c_double, math.inf)
        # Since when something other than a job has kept the child from claiming.
        self.held_up_since = RawValue(ctypes.c_double, math.inf)
        # Redis's clock less time.monotonic(), as of the last claim.
        self.clock_offset = RawValue(ctypes.c_double, 0)
        self._stall_reason = RawArray(ctypes.c_char, _STALL_REASON_BYTES + 1)
        self._stall_reason_since = RawValue(ctypes.c_double, math.inf)
        self._is_claiming = RawValue(ctypes.c_bool, False)
        self._last_claim = RawValue(ctypes.c_double, -math.inf)
        self._retirement = RawArray(ctypes.c_int64, len(Retirement._fields))
        self._is_retiring = RawValue(ctypes.c_bool, False)
        self._interrupted = RawArray(ctypes.c_bool, capacity)
        self._claims = RawArray(_Claim, capacity)
        self._began = RawArray(ctypes.c_double, capacity)
        self._deadlines = RawArray(ctypes.c_double, capacity)
        self._slot_claimed = RawArray(ctypes.c_double, capacity)
        self._threads = RawArray(ctypes.c_int64, capacity)
        # The supervisor writes these two. A time from before an attempt began does not apply to it.
        self._confirmed = RawArray(ctypes.c_double, capacity)
        self._revoked = RawArray(ctypes.c_double, capacity)

    @property
    def phase(self) -> Phase:
        return Phase(self._phase.value)

    @phase.setter
    def phase(self, phase: Phase) -> None:
        self._phase.value = phase

    def set_held_up(self, is_held_up: bool) -> None:
        since = self.held_up_since
        since.value = min(since.value, time.monotonic()) if is_held_up else math.inf

    @property
    def stall_reason(self) -> StallReason:
        text = bytes(self._stall_reason).partition(b"\0")[0]
        queue, _, cause = text.decode(errors="ignore").partition(" ")
        return StallReason(cause, queue, self._stall_reason_since.value)

    def set_stall_reason(self, cause: str, queue: str) -> None:
        text = f"{queue} {cause}".encode(errors="replace")[:_STALL_REASON_BYTES]
        since = self._stall_reason_since
        ctypes.memmove(self._stall_reason, text + b"\0", len(text) + 1)
        since.value = min(since.value, time.monotonic()) if cause else math.inf

    @property
    def last_claim(self) -> float:
        """The latest time at which a lease of the child's began. Infinity during a request."""
        return math.inf if self._is_claiming.value else float(self._last_claim.value)

    def begin_claim(self) -> None:
        """Call before the request, since a task may take the GIL before the reply is read."""
        self._is_claiming.value = True

    def end_claim(self, *, may_have_jobs: bool) -> None:
        if may_have_jobs:
            self._last_claim.value = time.monotonic()
        self._is_claiming.value = False

    @property
    def retirement(self) -> Retirement | None:
        """Set once the child is past a limit. A phase could change before the supervisor saw it."""
        return Retirement(*self._retirement) if self._is_retiring.value else None

    def retire(self, retirement: Retirement) -> None:
        self._retirement[:] = list(retirement)
        self._is_retiring.value = True

    def begin(
        self,
        index: int,
        claim: str,
        began: float,
        deadline: float,
        slot_claimed: float,
        thread: int,
    ) -> None:
        """Publish an attempt that has begun. `claim` is "<queue> <claim id>"."""
        self._claims[index].id = claim.encode()
        self._slot_claimed[index] = slot_claimed
        self._threads[index] = thread
        self._began[index] = began
        self._interrupted[index] = False
        # Write the deadline last, since it marks the entry as in use.
        self._deadlines[index] = deadline

    def move_deadline(self, index: int, deadline: float) -> None:
        self._deadlines[index] = deadline

    def mark_interrupted(self, index: int) -> None:
        self._interrupted[index] = True

    def finish(self, index: int) -> None:
        self._deadlines[index] = _FINISHED

    def clear(self, index: int) -> None:
        self._deadlines[index] = _NOT_BEGUN

    def confirm(self, status: AttemptStatus, asked: float) -> None:
        """Record that the lease was renewed. `asked` is a time from before `status` was read."""
        self._confirmed[status.shared_index] = asked

    def revoke(self, status: AttemptStatus, asked: float) -> None:
        """Record that Redis has lost the claim, which ends the attempt. `asked` is as above."""
        if not self.is_revoked(status.shared_index):
            self._revoked[status.shared_index] = asked

    def is_revoked(self, index: int) -> bool:
        return bool(self._revoked[index] > self._began[index])

    def confirmed_at(self, index: int) -> float:
        claimed, confirmed = self._slot_claimed[index], self._confirmed[index]
        return float(max(claimed, confirmed) if confirmed > self._began[index] else claimed)

    def attempts(self) -> dict[str, AttemptStatus]:
        """The attempts that have begun and are not settled, by claim id."""
        attempts = {}
        for index, deadline in enumerate(self._deadlines[:]):
            if deadline == _NOT_BEGUN:
                continue
            queue, _, claim_id = self._claims[index].id.decode().partition(" ")
            began, thread = self._began[index], self._threads[index]
            status = AttemptStatus(
                began, None, self._interrupted[index], queue, index, math.inf, thread
            )
            if deadline != _FINISHED:
                revoked = self._revoked[index] if self.is_revoked(index) else math.inf
                confirmed = self.confirmed_at(index)
                status = status._replace(deadline=min(deadline, revoked), confirmed=confirmed)
            attempts[claim_id] = status
        return attempts
