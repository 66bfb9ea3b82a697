"""Reads what Redis would consult before it lets a job start."""

from typing import NamedTuple

from ..core import fields
from ..core.job import StoredJob
from .connection.client import ScriptRunner


class StartConditions(NamedTuple):
    """One job's place in its queue at one instant. Times are in milliseconds, by Redis's clock."""

    now: int
    is_stored: bool
    is_paused: bool
    is_isolated: bool
    slots_taken: int  # in the job's group. It is 0 for a job that is not due.
    task_rate_opens: int
    queue_rate_opens: int
    group_rate_opens: int
    hold_ends: int  # of the job's group
    recovery_ends: int  # until then, a loss of data holds back the jobs that have limits
    jobs_ahead: int  # a lower bound
    lease_ends: int  # 0 unless the job is running under a lease
    met: frozenset[str]  # the ids of the prerequisites whose success has reached the job
    head: str  # the token of the job that holds it back in an ordered group, if any
    awaits_sync: bool  # a claim has found that Redis may lack an earlier job of its group
    lock_holder: str  # the token of the running job that has this job's lock, if any
    is_lock_waiter: bool  # a claim has put the job back because of its lock


def read_start_conditions(
    runner: ScriptRunner, job: StoredJob, limits: str, lease: float
) -> StartConditions:
    header = f"{job.token} {round(lease * 1000)} {job.task} {job.get(fields.GROUP) or ''}"
    reply = runner.run("read_start_conditions", job.queue, header, limits)
    now, is_stored, is_paused, is_isolated, *figures, met, head, unsynced, holder, waits = reply
    flags = map(bool, (is_stored, is_paused, is_isolated))
    met_ids = frozenset(job_id.decode(errors="replace") for job_id in met)
    order, lock = (head.decode(), bool(unsynced)), (holder.decode(), bool(waits))
    return StartConditions._make([now, *flags, *figures, met_ids, *order, *lock])
