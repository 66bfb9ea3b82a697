"""What the committed changes to a schedule's row oblige the queue to do with its ticks."""

import math
from bisect import bisect_right
from collections import defaultdict
from itertools import accumulate, chain, groupby, pairwise, zip_longest

from tests.tools.chaos import limits
from tests.tools.chaos.ledger import Span, tick_label
from tests.tools.chaos.stories import ROUNDING
from tests.tools.chaos.verdict import Check, Count

# In seconds. It is short, since the run ends by waiting for a tick of each schedule.
LONGEST_INTERVAL = 8
# The workers fire a tick within this much calm, also those of a schedule that is new to them.
FIRING_SECONDS = 4
# A tick's job starts within this much calm, once its queue has started the earlier jobs.
STARTING_SECONDS = 15
# The first job that a stall holds back has only later ones to show that, due within this time.
NEIGHBOUR_SECONDS = 2
# Redis knows that a job has ended within this much calm.
SETTLING_SECONDS = 1.5


def judge(verdict, ledger, timeline):
    exclusive, backlog = {}, Backlog(ledger)
    for key in sorted({*ledger.changes, *ledger.row_ticks}):
        row = Row(key, ledger, timeline, backlog)
        for check, text in row.broken():
            verdict.offenders[check].append(f"schedule {key}: {text}")
        exclusive |= row.exclusive_attempts()
        verdict.counts[Count.ROWS] += bool(row.changes)
        verdict.counts[Count.ROW_CHANGES] += sum(change.verb != "end" for change in row.changes)
        verdict.counts[Count.ROW_TICKS] += len(row.ticks)
        verdict.counts[Count.SKIPPED] += row.count_skipped()
    limits.record(verdict, Check.RUNS_OVERLAP, limits.overlaps(exclusive, timeline))


class Backlog:
    """How far behind each queue was, by the first starts of the ticks that no lock holds back."""

    def __init__(self, ledger):
        unlocked = {each.version for row in ledger.changes.values() for each in row if each.overlap}
        by_queue = defaultdict(list)
        for key, ticks in ledger.row_ticks.items():
            for tick, versions in ticks.items():
                if versions <= unlocked and (starts := ledger.starts.get(tick_label(key, tick))):
                    time, job_id = min(starts)
                    by_queue[_queue_of(job_id)].append((tick, time))
        self._ticks, self._started_by = defaultdict(list), defaultdict(list)
        for queue, runs in by_queue.items():
            self._ticks[queue], times = zip(*sorted(runs), strict=True)
            self._started_by[queue] = list(accumulate(times, max))

    def reached(self, queue, tick):
        """Until when the queue still had such a job to start that was due by about this tick."""
        count = bisect_right(self._ticks[queue], tick + NEIGHBOUR_SECONDS * 1000)
        return max(tick / 1000, self._started_by[queue][count - 1] if count else 0)


def _queue_of(job_id):
    return job_id.partition(".")[0]


class Row:
    """One key's schedule. Ticks are in milliseconds, and all other times in seconds."""

    def __init__(self, key, ledger, timeline, backlog):
        self._key, self._ledger, self._timeline, self._backlog = key, ledger, timeline, backlog
        self._cancelled = ledger.cancelled_ticks.get(key, {})
        # They were made under a lock, so they committed in the order in which they began.
        self.changes = sorted(
            (change for change in ledger.changes.get(key, ()) if change.call in ledger.marks),
            key=lambda change: change.began,
        )
        self.ticks = ledger.row_ticks.get(key, {})
        # Each change that leaves the schedule running, with the change after it, or None.
        self._periods = [
            (change, following)
            for change, following in zip_longest(self.changes, self.changes[1:])
            if change.is_running
        ]

    def broken(self):
        for tick, versions in self.ticks.items():
            for check in set(self._broken_by(tick, versions)):
                starts = self._ledger.starts.get(self._label(tick), ())
                described = ", ".join(f"{job_id} at {time:.3f}" for time, job_id in starts)
                yield check, f"tick {tick} of {' '.join(versions)} ran as {described}"
        for change, following in self._periods:
            for tick in self._absent(change, following):
                if change.overlap or tick in self._cancelled or not self._may_have_skipped(tick):
                    yield Check.TICK_MISSING, f"tick {tick} of {change.version} never ran"
            if not change.first_tick:
                yield Check.NO_TICKS, f"the {change.verb} {change.call} left it no next tick"
            elif (following is None or following.verb == "end") and self._has_stopped(change):
                yield Check.NO_TICKS, f"no tick of {change.version} since the last fault"

    def exclusive_attempts(self):
        """The sets of attempts that must not overlap, by a description of each.

        A lock holds within a queue. After a move to another, ticks are skipped until the old jobs
        have had their first attempts. That covers no retry, nor a run from before a stop.
        """
        exclusive = {change.version for change, _ in self._periods if not change.overlap}
        stops = [change.returned for change in self.changes if not change.is_running]
        runs = [
            (_queue_of(starts[0][1]), bisect_right(stops, tick / 1000), self._attempts(tick))
            for tick, versions in sorted(self.ticks.items())
            if versions <= exclusive and (starts := self._ledger.starts.get(self._label(tick)))
        ]
        sets = defaultdict(list)
        for queue, _, attempts in runs:
            sets[f"schedule {self._key} in {queue}"] += attempts
        stays = [
            (stop, [run[2] for run in its]) for (_, stop), its in groupby(runs, lambda r: r[:2])
        ]
        for move, ((old_stop, old), (new_stop, new)) in enumerate(pairwise(stays)):
            if old_stop == new_stop:
                # Redis may count an attempt that a fault hit as over, and its job as a retry.
                is_hit = self._timeline.may_have_interrupted
                firsts = [first for first in map(min, old) if not is_hit(Span(*first[:2]))]
                sets[f"schedule {self._key} at move {move}"] = [*firsts, *chain(*new)]
        return sets

    def count_skipped(self):
        return sum(len(self._absent(*period)) for period in self._periods if not period[0].overlap)

    def _broken_by(self, tick, versions):
        label, ledger = self._label(tick), self._ledger
        starts, finishes = ledger.starts.get(label, ()), ledger.finishes.get(label, ())
        if not versions <= {change.version for change in self.changes}:
            yield Check.TICK_ROLLED_BACK
        elif not any(self._has_tick(*period, tick) for period in self._periods):
            yield Check.TICK_AFTER_CHANGE
        job_ids = {job_id for _, job_id in starts}
        if len(job_ids) > 1 or len(versions) > 1:
            yield Check.DOUBLE_TICK
        for time, _ in starts:
            if time < tick / 1000 - ROUNDING:
                yield Check.EARLY
            # A tick that fired again would have the same id, so only a fault explains a rerun.
            if not all(self._timeline.may_have_undone(run) for run in finishes if run.began < time):
                yield Check.DOUBLE_TICK
        is_unfinished = starts and not finishes and job_ids.isdisjoint(ledger.deaths)
        if is_unfinished and not self._may_be_cancelled_after(tick, starts):
            yield Check.LOST

    def _has_tick(self, change, following, tick):
        """The next change has locked the row when it returns, so no later tick can fire."""
        # Only `save` keeps the timing, and with it the ticks that are overdue.
        earliest = -math.inf if change.verb == "save" else change.began - ROUNDING
        latest = following.returned if following else math.inf
        return (
            change.version in self.ticks[tick]
            and earliest <= tick / 1000 <= latest
            and tick >= change.first_tick
            and (tick - change.first_tick) % change.every == 0
        )

    def _fired(self, change, following):
        return [tick for tick in self.ticks if self._has_tick(change, following, tick)]

    def _absent(self, change, following):
        """The ticks that did not run, though a later one did or the workers had time to fire them.

        The others were overdue at the next change, which drops them or takes them over.
        """
        if not change.first_tick:
            return []
        last = max(self._fired(change, following), default=0)
        end = following.began if following else last / 1000
        return [
            tick
            for tick in range(change.first_tick, max(last, int(end * 1000)), change.every)
            if tick not in self.ticks
            and not self._may_be_cancelled(tick)
            and (
                tick < last
                or self._timeline.calm(max(tick / 1000, change.returned), end) > FIRING_SECONDS
            )
        ]

    def _may_be_cancelled(self, tick, last_start=0):
        """Whether the schedule was stopped while the tick's job may still have been waiting."""
        since = tick / 1000
        # A backlog excuses only a job that is known to have been made, and then cancelled.
        if tick in self._cancelled:
            since = max(last_start, self._backlog.reached(self._cancelled[tick].queue, tick))
        return any(
            not stop.is_running
            and tick / 1000 <= stop.returned
            and self._timeline.calm(since, stop.began) < STARTING_SECONDS
            for stop in self.changes
        )

    def _may_be_cancelled_after(self, tick, starts):
        """A stop spares a job that has had an attempt, unless Redis has lost all trace of that."""
        is_forgotten = all(self._timeline.may_have_lost(Span(time, time)) for time, _ in starts)
        return is_forgotten and self._may_be_cancelled(tick, max(starts)[0])

    def _may_have_skipped(self, tick):
        """Whether the job of the tick before may have been ready or running at this one."""
        earlier = max((each for each in (*self.ticks, *self._cancelled) if each < tick), default=0)
        if not earlier:
            return False
        if earlier in self._cancelled:
            # If it should have started by then, that tick is missing.
            return (
                self._timeline.calm(self._cancelled[earlier].time, tick / 1000) < SETTLING_SECONDS
            )
        label = self._label(earlier)
        began, ended, _ = max(self._attempts(earlier), default=(0, 0, label))
        has_finished = began in dict(self._ledger.finishes.get(label, ()))
        return not has_finished or self._timeline.calm(ended, tick / 1000) < SETTLING_SECONDS

    def _has_stopped(self, change):
        return max(self._fired(change, None), default=0) / 1000 <= self._timeline.calm_since

    def _attempts(self, tick):
        return limits.attempts(self._label(tick), self._ledger)

    def _label(self, tick):
        return tick_label(self._key, tick)
