"""What one queue should do, written from its documented behaviour with no thought of Redis."""

from dataclasses import dataclass
from itertools import count


@dataclass(eq=False)
class ModelJob:
    id: str
    priority: int
    key: str | None
    phase: str = "unstarted"
    due: int = 0
    # Among jobs due in one millisecond: timers by age, then immediate jobs as they arrived.
    tie: tuple = ()
    took_key: int = 0
    attempts: int = 0
    losses: int = 0
    doomed: bool = False
    winner: str | None = None
    owner: str | None = None
    predecessor: "ModelJob | None" = None  # the running job with its key that enqueued it

    @property
    def first_of_series(self):
        return self.predecessor.first_of_series if self.predecessor else self

    @property
    def position(self):
        return self.predecessor.position + 1 if self.predecessor else 0

    def is_further_than(self, new):
        is_one_series = self.first_of_series is new.first_of_series
        return is_one_series and (self.position, self.attempts) > (new.position, 0)

    def competes_with(self, other):
        is_one_series = self.first_of_series is other.first_of_series
        return not (is_one_series and (self.attempts or other.attempts))


class Model:
    def __init__(self, clock):
        self.jobs = []
        self._clock = clock
        self._turns = count()

    def state(self, job):
        if job.phase != "unstarted":
            return job.phase
        return "ready" if job.due <= self._clock.millis else "scheduled"

    def in_state(self, state):
        return [job for job in self.jobs if self.state(job) == state]

    def holders(self, key):
        """The unfinished jobs with the key, the latest to take it coming last."""
        live = [job for job in self.jobs if job.phase in ("unstarted", "running")]
        return sorted((job for job in live if key and job.key == key), key=lambda j: j.took_key)

    def by_key(self, key):
        holders = self.holders(key)
        return self._unstarted(holders) or next(reversed(holders), None)

    def next_up(self, alone):
        ready = [job for job in self.in_state("ready") if (job.losses >= 2) == alone]
        return sorted(ready, key=lambda job: (0 if alone else -job.priority, job.due, job.tie))

    def enqueue(self, job, delay, on_conflict):
        unstarted = [each for each in self.holders(job.key) if each.phase == "unstarted"]
        rivals = list(filter(job.competes_with, unstarted))
        further = [each for each in self.holders(job.key) if each.is_further_than(job)]
        self.jobs.append(job)
        self._admit(job, delay)
        if rivals and on_conflict == "keep":
            job.phase, job.winner = "cancelled", self._unstarted(rivals).id
            return
        if further and job.predecessor.attempts > 1:
            job.phase, job.winner = "cancelled", further[-1].id
            return
        for rival in rivals:
            rival.phase, rival.winner = "cancelled", job.id

    def cancel(self, jobs):
        outcome = self._outcome(jobs)
        for job in jobs:
            job.doomed = job.phase == "running"
            if job.phase == "unstarted":
                job.phase = "cancelled"
        return outcome

    def reschedule(self, jobs, delay):
        if job := self._unstarted(jobs):
            job.losses = 0
            self._place(job, delay)
        return self._outcome(jobs)

    def claim(self, owner, want, alone):
        claimed = self.next_up(alone)[:want]
        for job in claimed:
            job.phase, job.owner, job.attempts = "running", owner, job.attempts + 1
        return claimed

    def settle(self, job, kind, delay, dead):
        job.attempts -= kind in ("returned", "deferred")
        job.losses = 0 if kind in ("failed", "postponed") else job.losses + (kind == "lost")
        newer = [each for each in self.holders(job.key) if each.took_key > job.took_key]
        rivals = list(filter(job.competes_with, newer))
        if kind == "succeeded":
            job.phase = "succeeded"
        elif job.doomed:
            job.phase = "cancelled"
        elif kind == "discarded":
            job.phase = "discarded"
        elif dead:
            job.phase = "dead"
        elif rivals:
            job.phase, job.winner = "cancelled", rivals[-1].id
        else:
            job.phase, job.tie = "unstarted", (0, job.id)
            if delay is not None:
                job.due = self._clock.millis + delay * 1000

    def replay(self, job):
        if job.phase != "dead":
            return "not_found"
        if self._unstarted(self.holders(job.key)):
            return "key_taken"
        job.losses = 0
        self._admit(job, 0)
        return "applied"

    def discard(self, job):
        if job.phase != "dead":
            return "not_found"
        job.phase = "discarded"
        return "applied"

    def _admit(self, job, delay):
        job.phase, job.took_key = "unstarted", next(self._turns)
        self._place(job, delay)

    def _place(self, job, delay):
        job.due = self._clock.millis + delay * 1000
        job.tie = (0, job.id) if delay else (1, next(self._turns))

    def _unstarted(self, jobs):
        """The newest, but a successor that has made no attempt comes before any retry."""
        unstarted = [job for job in jobs if job.phase == "unstarted"]
        return max(unstarted, key=lambda job: (not job.attempts, job.took_key), default=None)

    def _outcome(self, jobs):
        if self._unstarted(jobs):
            return "applied"
        return "running" if any(job.phase == "running" for job in jobs) else "not_found"
