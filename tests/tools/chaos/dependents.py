"""What its prerequisites oblige the queue to do with a dependent."""

from tests.tools.chaos.verdict import Check, Count


class Dependents:
    def __init__(self, jobs, ledger, timeline):
        self._jobs = {story.label: story for story in jobs}
        self._dependents = [story for story in jobs if story.enqueue.after]
        self._ledger, self._timeline = ledger, timeline

    def is_released(self, story):
        """Whether all its prerequisites have surely succeeded."""
        return all(map(self._has_succeeded, self._prerequisites(story)))

    def named_a_lost_job(self, request):
        return request.error.startswith("JobNotFound") and any(
            self._may_be_unknown(story)
            for story in self._dependents
            if story.enqueue.request is request
        )

    def waiting_on(self, job_ids):
        """The ids of the jobs that wait for any of these, directly or not."""
        waiting = set()
        while more := {
            story.job_id
            for story in self._dependents
            if story.job_id not in waiting
            and any(each.job_id in job_ids for each in self._prerequisites(story))
        }:
            waiting |= more
            job_ids = more
        return waiting - {None}

    def judge(self, verdict):
        for story in self._dependents:
            for check in set(self._broken(story)):
                verdict.offenders[check].append(story)
            verdict.counts[Count.DEPENDENTS] += bool(story.finishes)
            verdict.counts[Count.FORSAKEN] += story.must_run() and any(
                not (story.starts or each.starts or each.must_run())
                for each in self._prerequisites(story)
            )

    def _broken(self, story):
        if story.death == "UnknownPrerequisite":
            if not self._may_be_unknown(story):
                yield Check.STRANDED
        elif story.death not in (None, "WorkerLost"):
            yield Check.STRANDED
        for prerequisite in self._prerequisites(story) if story.starts else ():
            if not any(span.ended <= story.starts[0] for span in prerequisite.finishes):
                yield Check.PREMATURE
        for _, results in self._ledger.readings.get(story.label, ()):
            # Every task returns its label.
            if results != list(story.enqueue.after):
                yield Check.WRONG_RESULTS

    def _prerequisites(self, story):
        return [self._jobs[label] for label in story.enqueue.after]

    def _has_succeeded(self, story):
        """An attempt that a fault undid is repeated, unless its job has been freed since."""
        if story.death or not story.finishes:
            return False
        if not all(map(self._timeline.may_have_undone, story.finishes)):
            return True
        return story.must_run() and not story.lost_with_redis() and self.is_released(story)

    def _may_be_unknown(self, story):
        return any(each.lost_with_redis() for each in self._prerequisites(story))
