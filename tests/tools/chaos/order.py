"""Whether each group of the ordered task ran its jobs in the order of their commits."""

from collections import defaultdict

from tests.tools.chaos.verdict import Check, Count


def judge(verdict, jobs, timeline):
    groups = defaultdict(list)
    for story in jobs:
        if story.enqueue.task == "ordered" and story.accepted and story.starts:
            groups[story.enqueue.group].append(story)
            verdict.counts[Count.ORDERED] += 1
            verdict.counts[Count.ORDERED_AGAIN] += len(story.starts) > 1

    for group, stories in groups.items():
        # Each is due at its call, and the calls were made under the group's lock.
        stories.sort(key=lambda story: story.enqueue.due)
        unfinished = []
        for story in stories:
            unfinished = [each for each in unfinished if each.starts[-1] > story.enqueue.due]
            for earlier in unfinished:
                for start in story.starts:
                    if start > earlier.starts[-1]:
                        break
                    if _may_have_been_over(earlier, start, timeline):
                        verdict.counts[Count.ORDERED_RERUNS] += 1
                        continue
                    verdict.offenders[Check.OUT_OF_ORDER].append(
                        f"{story.label} started at {start:.3f}, in {group}, and {earlier.label} "
                        f"at {', '.join(f'{time:.3f}' for time in earlier.starts)}"
                    )
            unfinished.append(story)


def _may_have_been_over(story, moment, timeline):
    """Whether the job had ended by `moment`, and ran again only because Redis then forgot that.

    No other fault is an excuse: a job whose attempt is lost stays first in its group.
    """
    last_start = max((start for start in story.starts if start < moment), default=None)
    rerun = min(start for start in story.starts if start >= moment)
    return any(
        run.began == last_start and run.ended <= moment and timeline.forgot(run, moment, rerun)
        for run in story.finishes
    )
