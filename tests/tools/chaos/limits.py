"""Whether starts kept to the rates, to one at a time in a group, and out of holds and pauses."""

from collections import defaultdict

from tests.tools.chaos.ledger import Span
from tests.tools.chaos.timeline import LAG_SECONDS
from tests.tools.chaos.verdict import Check, Count

STARTS_A_SECOND = 12
GROUP_STARTS_A_SECOND = 5
ONE_AT_A_TIME = ("exclusive", "ordered")
WITH_GROUP_RATE = ("metered", "ordered")


def judge(verdict, jobs, ledger, timeline):
    paced = sorted(time for story in jobs if story.enqueue.task == "paced" for time in story.starts)
    exclusive, metered = defaultdict(list), defaultdict(list)
    for story in jobs:
        if story.enqueue.task in ONE_AT_A_TIME:
            exclusive[story.enqueue.group] += attempts(story.label, ledger)
        if story.enqueue.task in WITH_GROUP_RATE:
            metered[story.enqueue.group] += story.starts

    record(verdict, Check.OVER_RATE, _over_the_rate(paced, STARTS_A_SECOND, "the task", timeline))
    record(verdict, Check.OVERLAP, overlaps(exclusive, timeline))
    record(verdict, Check.DURING_HOLD, _during_holds(jobs, metered, ledger, timeline))
    record(verdict, Check.WHILE_PAUSED, _while_paused(ledger, timeline))
    for group, starts in metered.items():
        starts.sort()
        breaches = _over_the_rate(starts, GROUP_STARTS_A_SECOND, group, timeline)
        record(verdict, Check.OVER_GROUP_RATE, breaches)
        verdict.counts[Count.GROUP_PACED] += len(starts)
        verdict.counts[Count.AT_GROUP_RATE] += len(_crowds(starts, GROUP_STARTS_A_SECOND))

    verdict.counts[Count.PACED] = len(paced)
    verdict.counts[Count.AT_RATE] = len(_crowds(paced, STARTS_A_SECOND))
    verdict.counts[Count.EXCLUSIVE] = sum(map(len, exclusive.values()))
    verdict.counts[Count.HOLDS] = len(ledger.holds)
    verdict.counts[Count.PAUSES] = len(ledger.pauses)


def record(verdict, check, breaches):
    """Each breach is its description, and whether both stores had failed then."""
    for text, has_lapsed in breaches:
        if has_lapsed:
            verdict.counts[Count.LIMITS_LAPSED] += 1
        else:
            verdict.offenders[check].append(text)


def _crowds(starts, size):
    """The first and the last time of each run of `size` starts within a second."""
    runs = zip(starts, starts[size - 1 :], strict=False)
    return [(first, last) for first, last in runs if last - first < 1]


def _over_the_rate(starts, rate, owner, timeline):
    for first, last in _crowds(starts, rate + 1):
        text = f"{rate + 1} starts of {owner} from {first:.3f} to {last:.3f}"
        yield text, timeline.both_stores_failed(first - LAG_SECONDS, last)


def _during_holds(jobs, starts_by_group, ledger, timeline):
    groups = {story.label: story.enqueue.group for story in jobs}
    for label, began, asked, seconds in ledger.holds:
        # A hold begins when Redis learns how the attempt ended.
        if timeline.may_have_interrupted(attempt := Span(began, asked)):
            continue
        for time in starts_by_group[groups[label]]:
            # After a loss, the process that placed it or the job's record brings it back.
            if asked + LAG_SECONDS < time < asked + seconds and not (
                timeline.forgot(attempt, asked, time) and timeline.killed_a_worker(asked, time)
            ):
                text = f"a start at {time:.3f}, held by {label} at {asked:.3f} for {seconds:.3f} s"
                yield text, timeline.both_stores_failed(asked, time)


def attempts(label, ledger):
    """One that was killed or that raised counts until its last sign of life."""
    ends = ledger.last_signs.get(label, {}) | dict(ledger.finishes.get(label, ()))
    return [(began, ends.get(began, began), label) for began, _ in ledger.starts.get(label, ())]


def overlaps(groups, timeline):
    for group, runs in groups.items():
        held_from, held_until, holder = 0, 0, None
        for began, ended, label in sorted(runs):
            if began < held_until:
                text = f"{label} started at {began:.3f} beside {holder}, in {group}"
                yield text, timeline.both_stores_failed(held_from - LAG_SECONDS, began)
            if ended > held_until:
                held_from, held_until, holder = began, ended, label


def _while_paused(ledger, timeline):
    for queue, asked, began, ended in ledger.pauses:
        for label, starts in ledger.starts.items():
            for time, job_id in starts:
                if began + LAG_SECONDS < time < ended and job_id.startswith(f"{queue}."):
                    text = f"{label} started at {time:.3f}, with {queue} paused at {began:.3f}"
                    yield text, timeline.both_stores_failed(asked, time)
