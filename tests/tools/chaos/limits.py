"""Whether starts kept to the rate, to one at a time in a group, and out of paused queues."""

from collections import defaultdict

from tests.tools.chaos.timeline import LAG_SECONDS
from tests.tools.chaos.verdict import Check, Count

STARTS_A_SECOND = 12


def judge(verdict, jobs, ledger, timeline):
    paced = sorted(time for story in jobs if story.enqueue.task == "paced" for time in story.starts)
    groups = defaultdict(list)
    for story in jobs:
        if story.enqueue.group:
            groups[story.enqueue.group] += _attempts(story, ledger)

    breaches = {
        Check.OVER_RATE: _over_the_rate(paced, timeline),
        Check.OVERLAP: _overlaps(groups, timeline),
        Check.WHILE_PAUSED: _while_paused(ledger, timeline),
    }
    for check, found in breaches.items():
        for text, has_lapsed in found:
            if has_lapsed:
                verdict.counts[Count.LIMITS_LAPSED] += 1
            else:
                verdict.offenders[check].append(text)

    verdict.counts[Count.PACED] = len(paced)
    verdict.counts[Count.AT_RATE] = len(_crowds(paced, STARTS_A_SECOND))
    verdict.counts[Count.EXCLUSIVE] = sum(map(len, groups.values()))
    verdict.counts[Count.PAUSES] = len(ledger.pauses)


def _crowds(starts, size):
    """The first and the last time of each run of `size` starts within a second."""
    runs = zip(starts, starts[size - 1 :], strict=False)
    return [(first, last) for first, last in runs if last - first < 1]


def _over_the_rate(starts, timeline):
    for first, last in _crowds(starts, STARTS_A_SECOND + 1):
        text = f"{STARTS_A_SECOND + 1} starts from {first:.3f} to {last:.3f}"
        yield text, timeline.both_stores_failed(first - LAG_SECONDS, last)


def _attempts(story, ledger):
    """One that was killed or that raised counts until its last sign of life."""
    ends = ledger.last_signs.get(story.label, {}) | dict(story.finishes)
    return [(began, ends.get(began, began), story.label) for began in story.starts]


def _overlaps(groups, timeline):
    for group, attempts in groups.items():
        held_from, held_until, holder = 0, 0, None
        for began, ended, label in sorted(attempts):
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
