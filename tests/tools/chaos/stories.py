"""What the calls on a job's subject oblige the queue to do with that job."""

import math
from collections import defaultdict

from tests.tools.chaos.timeline import LAG_SECONDS, RECOVERY_SECONDS

LONGEST_REQUEST = 6
# Redis counts in whole milliseconds.
ROUNDING = 0.002


def stories(ledger, timeline):
    subjects = defaultdict(list)
    for call in ledger.calls.values():
        for subject in call.labels:
            subjects[subject].append(call)
    for subject, calls in subjects.items():
        for call in calls:
            if call.verb == "enqueue":
                yield Story(call.labels[subject], call, calls, ledger, timeline)


class Story:
    def __init__(self, label, enqueue, calls, ledger, timeline):
        self.label, self.enqueue, self.calls = label, enqueue, calls
        self._marks, self._timeline = ledger.marks, timeline
        self._run_ended = ledger.last_attempt
        self.starts = sorted(time for time, _ in ledger.starts.get(label, ()))
        self.finishes = ledger.finishes.get(label, ())
        self.job_id = ledger.job_ids.get(label)
        self.death = ledger.deaths.get(self.job_id)
        self.rolled_back = self.is_rolled_back(enqueue)
        self.accepted = self._is_accepted(enqueue)

        kept = [call for call in calls if not self.is_rolled_back(call)]
        self._others = [call for call in kept if call is not enqueue]
        self._later = [call for call in calls[calls.index(enqueue) + 1 :] if call in kept]
        # A call that went straight to Redis may have overtaken one that was still in the outbox.
        self._in_order = not any(map(self._bypassed_outbox, kept[1:]))
        self._only_job = all(call.verb != "enqueue" for call in self._others)

    def is_rolled_back(self, call):
        return call.in_transaction and call.call not in self._marks

    def must_run(self):
        """Even a cancel that came too late frees it, since a lost attempt is then not repeated."""
        rivals = self._later if self._in_order else self._others
        moved_at_most = all(call.verb == "move" for call in rivals)
        return self.accepted and moved_at_most and not self.may_have_expired()

    def may_have_expired(self):
        return min(self._deadlines(lambda call: call.due)) < self._run_ended

    def lost_with_redis(self):
        """Whether it was enqueued with the database down, and Redis then lost data."""
        call = self.enqueue
        return self._bypassed_outbox(call) and self._timeline.may_have_lost(call.request)

    def started_early(self):
        return any(start < self._earliest(start, self._is_applied) for start in self.starts)

    def started_after_expiry(self):
        def latest_due(call):
            ended = self._end_of(call.request)
            # A move to the present takes effect when Redis gets it, which may be after an outage.
            if call.verb == "move" and call.due <= ended and not self._is_kept_at_once(call):
                return math.inf
            # A delay counts from some moment within the request.
            return call.due + ended - call.request.began

        deadline = max(self._deadlines(latest_due))
        return any(start > deadline + LAG_SECONDS for start in self.starts)

    def started_after_cancel(self):
        return any(
            call.verb == "cancel" and self._is_applied(call, start)
            for start in self.starts
            for call in self._own_calls()
        )

    def ignored_a_change(self):
        """Whether it started despite a change that committed before it was due."""
        return any(
            start < self._earliest(start, self._is_timely)
            or any(
                call.verb != "move" and self._is_timely(call, start) for call in self._own_calls()
            )
            for start in self.starts
        )

    def _earliest(self, start, binds):
        """A move that `binds` replaces the times that are allowed. Any other adds to them."""
        if not self._in_order:
            dues = [call.due for call in self._others if call.verb == "move"]
            return min([self.enqueue.due, *dues]) - ROUNDING
        earliest, own_calls = self.enqueue.due, self._own_calls()
        for call in self._later:
            if call.verb == "move" and call.request.began < start:
                bound = call in own_calls and binds(call, start)
                earliest = call.due if bound else min(earliest, call.due)
        return earliest - ROUNDING

    def _deadlines(self, due_of):
        """Each that the job may have had, since a move restarts a duration."""
        enqueue = self.enqueue
        if enqueue.expires_in is None:
            return [enqueue.expires_at or math.inf]
        rivals = self._later if self._in_order else self._others
        moves = [call for call in rivals if call.verb == "move"]
        return [due_of(call) + enqueue.expires_in for call in (enqueue, *moves)]

    def _own_calls(self):
        """The calls that meant this job, up to and including the one that replaced it."""
        if not (self._in_order or self._only_job):
            return []
        for position, call in enumerate(self._later):
            if call.verb == "enqueue":
                return self._later[: position + 1]
        return self._later

    def _is_applied(self, call, start):
        forgotten = self._bypassed_outbox(call) and self._timeline.may_have_lost(call.request)
        return call.outcome == "applied" and call.request.ended < start and not forgotten

    def _is_kept_at_once(self, call):
        reached_redis = call.outcome not in (None, "pending")
        return reached_redis and not self._timeline.may_have_lost(call.request)

    def _is_timely(self, call, start):
        request = call.request
        if not self._in_order or not self._is_accepted(call):
            return False
        due = self.enqueue.due
        for move in self._later[: self._later.index(call)]:
            if move.verb == "move":
                due = move.due if self._is_timely(move, start) else min(due, move.due)
        is_down = self._timeline.database_down
        if is_down(request.began, request.committed) or is_down(due - RECOVERY_SECONDS, start):
            return False
        return request.committed < due - ROUNDING

    def _is_accepted(self, call):
        if call.in_transaction:
            return call.call in self._marks
        return call.request.ended < math.inf and call.request.error is None

    def _bypassed_outbox(self, call):
        began, ended = call.request.began, self._end_of(call.request)
        return not call.in_transaction and self._timeline.database_down(began, ended)

    @staticmethod
    def _end_of(request):
        # A killed producer's last request has no end, but did not last for the rest of the run.
        return request.ended if request.ended < math.inf else request.began + LONGEST_REQUEST
