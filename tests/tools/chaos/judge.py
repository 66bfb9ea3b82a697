"""Turns a ledger into a verdict."""

from collections import Counter, defaultdict

from tests.tools.chaos import failures, leftovers, limits, order, schedule_rows, ticks
from tests.tools.chaos.dependents import Dependents
from tests.tools.chaos.ledger import follow_up_label
from tests.tools.chaos.stories import stories
from tests.tools.chaos.verdict import Check, Count, Verdict


def judge(ledger, timeline, left=()):
    """`left` is what Redis still holds."""
    verdict = Verdict()
    effects = defaultdict(list)
    for label, follow_up_id in ledger.effects:
        effects[label].append(follow_up_id)

    jobs = list(stories(ledger, timeline))
    dependents = Dependents(jobs, ledger, timeline)
    for story in jobs:
        own_effects = effects.get(story.label, [])
        for check in _broken(story, own_effects, ledger, dependents):
            if check in (Check.LOST, Check.MISSING, Check.STRANDED) and story.lost_with_redis():
                verdict.counts[Count.UNSAVED] += 1
            else:
                verdict.offenders[check].append(story)
        for check in _broken_by_follow_up(story, own_effects, ledger):
            verdict.offenders[check].append(story)
        plain_label = follow_up_label(story.label) if story.enqueue.atomic else story.label
        verdict.counts[Count.RERUNS] += len(ledger.starts.get(plain_label, ())[1:])
        verdict.counts[Count.ACCEPTED] += story.accepted
        verdict.counts[Count.ROLLED_BACK] += story.rolled_back
        unstarted = story.accepted and not story.starts
        verdict.counts[Count.EXPIRED] += unstarted and story.may_have_expired()

    dependents.judge(verdict)
    failures.judge(verdict, ledger)
    limits.judge(verdict, jobs, ledger, timeline)
    order.judge(verdict, jobs, timeline)
    ticks.judge(verdict, ledger, timeline)
    schedule_rows.judge(verdict, ledger, timeline)
    verdict.offenders[Check.LEFT] += leftovers.unexplained(left, dependents.waiting_on)

    verdict.offenders[Check.COPY_SERVED] += [
        f"it ended with status {visit.status} after {visit.starts} starts:\n{visit.output[-2000:]}"
        for visit in ledger.visits
        # The refusal names the fix.
        if visit.starts or not visit.status or "PREFIX" not in visit.output
    ]

    for name, request in ledger.requests.items():
        if request.error and timeline.database_down(request.began, request.ended):
            verdict.counts[Count.RAISED] += 1
        elif request.error and dependents.named_a_lost_job(request):
            verdict.counts[Count.UNKNOWN] += 1
        elif request.error:
            verdict.offenders[Check.RAISED].append(f"request {name}: {request.error}")

    verbs = Counter(call.verb for call in ledger.calls.values())
    verdict.counts[Count.CANCELS], verdict.counts[Count.MOVES] = verbs["cancel"], verbs["move"]
    verdict.counts[Count.UNSENT] = sum(request.is_unsent for request in ledger.requests.values())
    verdict.counts[Count.EFFECTS] = len(ledger.effects)
    verdict.counts[Count.FOLLOW_UPS] = sum(bool(job_id) for _, job_id in ledger.effects)
    verdict.counts[Count.DEAD] = len(ledger.deaths)
    return verdict


def _broken(story, effects, ledger, dependents):
    if story.rolled_back:
        if story.starts:
            yield Check.ROLLED_BACK
        return
    if story.must_run() and not story.death and dependents.is_released(story):
        lost = Check.STRANDED if story.enqueue.after else Check.LOST
        if story.enqueue.atomic and not effects:
            yield Check.MISSING if story.starts else lost
        elif not story.finishes:
            yield lost
    if story.started_after_expiry():
        yield Check.AFTER_EXPIRY
    if story.started_early():
        yield Check.EARLY
    elif story.started_after_cancel():
        yield Check.AFTER_CANCEL
    elif story.ignored_a_change():
        yield Check.IGNORED
    if len(effects) > 1 or len(_started_ids(story.label, ledger)) > 1:
        yield Check.DOUBLED


def _broken_by_follow_up(story, effects, ledger):
    label = follow_up_label(story.label)
    committed, started = set(filter(None, effects)), _started_ids(label, ledger)
    if len(started) > 1 and len(effects) <= 1:
        yield Check.DOUBLED
    if started - committed:
        yield Check.ROLLED_BACK
    if committed.difference(ledger.deaths) and not (
        label in ledger.finishes and committed & started
    ):
        yield Check.LOST


def _started_ids(label, ledger):
    return {job_id for _, job_id in ledger.starts.get(label, ())}
