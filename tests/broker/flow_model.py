"""What limits, holds, order, dependencies, expiry, pauses and ticks promise, as the docs say.

Turns among groups are left open, so this model does not predict a claim. It says which jobs may
start, and from when each is owed a start.
"""

from collections import defaultdict
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from tests.broker.model import Model, ModelJob

FAILED = ("cancelled", "expired", "discarded")
FINAL = ("succeeded", *FAILED)
# A claim that left room for a suspect keeps it free for this many milliseconds.
GIVE_WAY = 250
# A prefetched job's start is counted this many milliseconds after its claim.
PREFETCH = 100
# Prefetched jobs leave this many starts and slots free, with the fixture `small_reserve`.
RESERVE = 2


class Scope(NamedTuple):
    """A task or a queue, with its limits. 0 stands for none."""

    name: str
    starts: int = 0
    seconds: int = 1
    concurrency: int = 0
    group_starts: int = 0  # in the same period as `starts`
    has_groups: bool = False  # although it may have no limit that counts by them
    is_ordered: bool = False

    @property
    def window(self):
        return self.seconds * 1020

    @property
    def is_limited(self):
        return bool(self.starts or self.concurrency or self.group_starts)

    @property
    def takes_groups(self):
        return bool(self.has_groups or self.concurrency or self.group_starts)

    @property
    def rate_limit(self):
        return f"{self.starts}/{self.seconds}s" if self.starts else None

    @property
    def group_rate_limit(self):
        return f"{self.group_starts}/{self.seconds}s" if self.group_starts else None


@dataclass(eq=False)
class FlowJob(ModelJob):
    task: Scope | None = None
    queue: Scope | None = None
    group: str | None = None
    lock: str | None = None  # includes its queue
    after: tuple = ()
    when: str = "succeeded"
    is_blocked: bool = False
    successes: list | tuple = ()  # whether each prerequisite had succeeded at its release
    lifetime: int | None = None
    deadline: float = inf
    ceiling: float = inf
    has_begun: bool = False
    is_prefetched: bool = False
    holds_until: int = 0
    placed: int = 0  # orders the jobs of an ordered group that became due in one millisecond

    @property
    def is_suspect(self):
        return self.losses >= 2

    @property
    def slot(self):
        return self.task, self.group

    @property
    def group_scope(self):
        return Scope(f"{self.task.name} {self.group}", self.task.group_starts, self.task.seconds)

    @property
    def scopes(self):
        return self.task, self.queue, self.group_scope

    @property
    def is_limited(self):
        return self.task.is_limited or self.group is not None


class FlowModel(Model):
    """Several queues at once. Times are in milliseconds, and a job's key includes its task."""

    def __init__(self, clock):
        super().__init__(clock)
        self.paused = set()
        self._starts = defaultdict(dict)  # scope -> (job, the count of its claims) -> time
        self._claims = defaultdict(int)
        self._gives_way_until = defaultdict(int)
        self._placed = 0
        self._held_until = {}  # by task and group
        self._watermark, self._last_tick = clock.millis, None

    @property
    def now(self):
        return self._clock.millis

    def in_phase(self, phase, queue=None):
        return [job for job in self.jobs if job.phase == phase and queue in (None, job.queue)]

    def shown_states(self, job):
        if job.phase == "unstarted" and job.is_blocked:
            return {"waiting"}
        state = self.state(job)
        may_wait = job.is_limited or job.slot in self._held_until or job.lock
        return {"ready", "waiting"} if state == "ready" and may_wait else {state}

    def enqueue(self, job, delay, on_conflict):
        rival = self._unstarted(self.holders(job.key))
        if job.ceiling < inf and rival and rival.attempts == 0:
            job.ceiling = min(job.ceiling, rival.ceiling)
        job.is_blocked = bool(job.after)
        super().enqueue(job, delay, on_conflict)
        self._set_due(job, min(job.due, job.ceiling))

    def tick(self, every):
        """Returns the ticks that make a job, which the caller passes to `add_tick`."""
        latest, last = self.now - self.now % every, self._last_tick
        is_new, self._watermark = latest > self._watermark, max(latest, self._watermark)
        state = last and self.state(last)
        is_going = state == "running" or (state == "ready" and not last.attempts)
        return [latest] if is_new and not is_going else []

    def add_tick(self, job, tick):
        self.enqueue(job, 0, "replace")
        self._set_due(job, tick)
        self._last_tick = job

    def expire(self, queue):
        overdue = [job for job in self.in_phase("unstarted", queue) if job.deadline < self.now]
        for job in overdue:
            job.phase = "expired"
        return overdue

    def next_expiry(self, queue):
        return min((job.deadline + 1 for job in self.in_phase("unstarted", queue)), default=inf)

    def news_for(self, job):
        """What a dependent has yet to hear: "unblocked", "cancelled" or nothing."""
        phases = {prerequisite.phase for prerequisite in job.after}
        if job.phase != "unstarted" or not job.is_blocked:
            return None
        if job.when != "succeeded":
            if not phases <= {"dead", *FINAL}:
                return None
            return "cancelled" if job.when == "failed" and phases == {"succeeded"} else "unblocked"
        if phases.intersection(FAILED):
            return "cancelled"
        return "unblocked" if phases == {"succeeded"} else None

    def hear(self, job):
        if self.news_for(job) == "cancelled":
            job.phase = "cancelled"
        else:
            job.successes = [each.phase == "succeeded" for each in job.after]
            job.is_blocked, job.due = False, max(job.due, min(self.now, job.ceiling))
            # The order among dependents that are released together is left open.
            job.placed = self._placed + 1

    def objections(self, job, alone):
        """Why the job may not start now."""
        rivals = [] if alone else [other for other in self._suspects(job) if self._has_slot(other)]
        reasons = {
            "it is not waiting for this worker": job not in self._lined_up(job.queue, alone),
            "it is not due": job.due > self.now,
            "it has expired": job.deadline < self.now,
            "its task's window is full": self._opening(job.task) > self.now,
            "its queue's window is full": self._opening(job.queue) > self.now,
            "its group's window is full": self._opening(job.group_scope) > self.now,
            "its group is held": self._held_until.get(job.slot, 0) > self.now,
            "a suspect needs the group's start": self._opening(job.group_scope, spare=1) > self.now
            and any(rival.slot == job.slot for rival in rivals),
            "it is not the head of its group": job not in self.heads(job),
            "its lock is taken": self._is_lock_taken(job),
            "its slots are taken": not self._has_slot(job),
            "a suspect needs the slot": not self._has_slot(job, spare=1)
            and any(rival.slot == job.slot for rival in rivals),
            "a suspect needs the queue's start": rivals and self._opening(job.queue, 1) > self.now,
            "a suspect needs the task's start": self._opening(job.task, spare=1) > self.now
            and any(rival.task == job.task for rival in rivals),
            "it overtakes another": any(
                self._goes_before(other, job) for other in self._lined_up(job.queue, alone)
            ),
        }
        return [reason for reason, applies in reasons.items() if applies]

    def next_start(self, queue, alone):
        """From when a claim must give a job, if nothing but time passes."""
        return min(map(self._owed_from, self._lined_up(queue, alone)), default=inf)

    def note_exchange(self, queue):
        """For an ordinary exchange, whether or not it gives anything."""
        for job in self._lined_up(queue, alone=True):
            self._gives_way_until[job.task] = self._gives_way_until[queue] = self.now + GIVE_WAY

    def may_prefetch(self, job):
        """Whether the job may be claimed for no idle thread."""
        slots = job.task.concurrency
        return (
            job.group is None
            and not job.task.group_starts
            and (not slots or self._has_slot(job, spare=max((slots + 1) // 2, RESERVE)))
            and all(
                scope.starts > RESERVE and self._opening(scope, RESERVE) <= self.now
                for scope in job.scopes
                if scope.starts
            )
        )

    def start(self, job, owner, is_prefetched):
        job.phase, job.owner, job.attempts = "running", owner, job.attempts + 1
        self._claims[job] += 1
        job.has_begun, job.is_prefetched = True, is_prefetched
        self.begin(job)

    def begin(self, job):
        """Counts the job's attempt as having begun now, or as late as a prefetched one may."""
        for scope in job.scopes:
            self._starts[scope][job, self._claims[job]] = self.now + PREFETCH * job.is_prefetched

    def settle(self, job, kind, delay, dead):
        if kind in ("returned", "deferred"):
            for scope in job.scopes:
                del self._starts[scope][job, self._claims[job]]
        newer, doomed = self._unstarted(self.holders(job.key)), job.doomed
        super().settle(job, kind, delay, dead)
        is_superseded_unrun = newer and not (doomed or job.attempts or newer.attempts)
        if is_superseded_unrun and job.ceiling < newer.ceiling < inf:
            newer.ceiling = job.ceiling
            self._set_due(newer, min(newer.due, job.ceiling))

    def hold(self, job, seconds):
        job.holds_until = self.now + seconds * 1000
        self._held_until[job.slot] = max(job.holds_until, self._held_until.get(job.slot, 0))

    def reschedule(self, jobs, delay):
        job, outcome = self._unstarted(jobs), super().reschedule(jobs, delay)
        if job and job.due < job.holds_until:
            if job.holds_until >= self._held_until[job.slot]:
                self._held_until[job.slot] = min(job.due, self._held_until[job.slot])
            job.holds_until = job.due
        return outcome

    def replay(self, job):
        is_too_late = job.phase == "dead" and not job.lifetime and job.deadline < self.now
        outcome = "expired" if is_too_late else super().replay(job)
        if outcome == "applied":
            job.has_begun, job.holds_until = False, 0
        return outcome

    def since_start(self, job):
        return self.now - self._starts[job.task][job, self._claims[job]]

    def _place(self, job, delay):
        super()._place(job, delay)
        self._set_due(job, job.due)

    def _set_due(self, job, due):
        self._placed += 2
        job.due, job.placed = due, self._placed
        if job.lifetime:
            job.deadline = due + job.lifetime

    def heads(self, job):
        """The jobs of its group that the order lets start next. There are several only in a tie."""
        if not job.task.is_ordered:
            return [job]
        live = self.in_phase("running") + self.in_phase("unstarted")
        group = [other for other in live if other.slot == job.slot and not other.is_blocked]
        first = min(((other.due, other.placed) for other in group), default=None)
        begun = [other for other in group if other.has_begun]
        return begun or [other for other in group if (other.due, other.placed) == first]

    def _lined_up(self, queue, alone):
        jobs = [] if queue in self.paused else self.in_phase("unstarted", queue)
        return [job for job in jobs if not job.is_blocked and job.is_suspect == alone]

    def _suspects(self, job):
        """The due ones in the job's queue that their task's rate and their group let start."""
        due = [other for other in self._lined_up(job.queue, alone=True) if other.due <= self.now]
        return [
            other
            for other in due
            if max(self._opening(other.task), self._group_opening(other)) <= self.now
            and not self._may_wait_for_lock(other)
        ]

    def _is_lock_taken(self, job):
        return job.lock and any(other.lock == job.lock for other in self.in_phase("running"))

    def _may_wait_for_lock(self, job):
        """Of the jobs with a free lock, only the one that was due first is owed a start."""
        others = (other for other in self.in_phase("unstarted") if other.lock == job.lock)
        is_behind = job.lock and any((other.due, other.id) < (job.due, job.id) for other in others)
        return is_behind or self._is_lock_taken(job)

    def _group_opening(self, job, spare=0):
        # With a rate of 1 there is no start to spare, and only the plain opening counts.
        rate = max(self._opening(job.group_scope), self._opening(job.group_scope, spare))
        return max(rate, self._held_until.get(job.slot, 0))

    def _has_slot(self, job, spare=0):
        taken = sum(other.slot == job.slot for other in self.in_phase("running"))
        return not job.task.concurrency or taken + spare < job.task.concurrency

    def _opening(self, scope, spare=0):
        """From when the scope's window has room for a start, and for `spare` more."""
        latest = sorted(self._starts[scope].values(), reverse=True)
        others = scope.starts - spare - 1
        return latest[others] + scope.window if 0 <= others < len(latest) else 0

    def _owed_from(self, job):
        suspects = [] if job.is_suspect else self._lined_up(job.queue, alone=True)
        in_its_slot = any(suspect.slot == job.slot for suspect in suspects)
        if job not in self.heads(job):
            return inf
        if not self._has_slot(job, spare=in_its_slot) or self._may_wait_for_lock(job):
            return inf
        limited = [scope for scope in (job.task, job.queue) if scope.is_limited]
        return max(
            job.due,
            self._group_opening(job, spare=in_its_slot),
            self._opening(job.task, spare=any(suspect.task == job.task for suspect in suspects)),
            self._opening(job.queue, spare=bool(suspects)),
            *(self._gives_way_until[scope] for scope in limited if not job.is_suspect),
        )

    def _goes_before(self, other, job):
        lead = 0 if job.is_suspect else other.priority - job.priority
        if other.task.is_ordered and (other.slot == job.slot or self.heads(other) != [other]):
            return False
        if self._may_wait_for_lock(other):
            is_alike = lead == 0 and (other.slot, other.lock) == (job.slot, job.lock)
            return is_alike and other.due < job.due
        if lead == 0 and other.slot == job.slot and job.is_limited:
            return (other.due, other.id) < (job.due, job.id)
        if self._owed_from(other) > self.now:
            return False
        # A group's job may have to wait for the turns of later ones.
        return lead > 0 or (lead == 0 and other.due < job.due and not other.task.takes_groups)
