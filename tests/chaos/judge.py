"""Turns a ledger into a verdict."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import StrEnum

from tests.chaos.ledger import follow_up_label
from tests.chaos.stories import Story, stories


class Check(StrEnum):
    LOST = "committed jobs lost"
    ROLLED_BACK = "rolled-back jobs run"
    EARLY = "early starts"
    AFTER_CANCEL = "jobs started after an applied cancel"
    IGNORED = "timely cancels, replacements, moves ignored"
    DOUBLED = "doubled atomic effects or jobs"
    MISSING = "missing atomic effects"
    RAISED = "calls that raised with PostgreSQL up"


class Count(StrEnum):
    ACCEPTED = "jobs accepted"
    FOLLOW_UPS = "follow-up jobs"
    EFFECTS = "atomic effects"
    ROLLED_BACK = "jobs rolled back"
    CANCELS = "cancels"
    MOVES = "moves"
    RERUNS = "plain reruns"
    IN_WINDOW = "jobs lost that only Redis knew of"
    RAISED = "calls that raised with PostgreSQL down"
    DEAD = "dead letters"


@dataclass
class Verdict:
    # Each offender is a job's story, or a line of text.
    offenders: dict[Check, list[Story | str]] = field(default_factory=lambda: defaultdict(list))
    counts: Counter[Count] = field(default_factory=Counter)

    @property
    def failed(self):
        return {check for check, offenders in self.offenders.items() if offenders}


def judge(ledger, timeline):
    verdict = Verdict()
    effects = defaultdict(list)
    for label, follow_up_id in ledger.effects:
        effects[label].append(follow_up_id)

    for story in stories(ledger, timeline):
        own_effects = effects.get(story.label, [])
        for check in _broken(story, own_effects, ledger):
            if check in (Check.LOST, Check.MISSING) and story.lost_with_redis():
                verdict.counts[Count.IN_WINDOW] += 1
            else:
                verdict.offenders[check].append(story)
        for check in _broken_by_follow_up(story, own_effects, ledger):
            verdict.offenders[check].append(story)
        plain_label = follow_up_label(story.label) if story.enqueue.atomic else story.label
        verdict.counts[Count.RERUNS] += len(ledger.starts.get(plain_label, ())[1:])
        verdict.counts[Count.ACCEPTED] += story.accepted
        verdict.counts[Count.ROLLED_BACK] += story.rolled_back

    for name, request in ledger.requests.items():
        if request.error and timeline.database_down(request.began, request.ended):
            verdict.counts[Count.RAISED] += 1
        elif request.error:
            verdict.offenders[Check.RAISED].append(f"request {name}: {request.error}")

    verbs = Counter(call.verb for call in ledger.calls.values())
    verdict.counts[Count.CANCELS], verdict.counts[Count.MOVES] = verbs["cancel"], verbs["move"]
    verdict.counts[Count.EFFECTS] = len(ledger.effects)
    verdict.counts[Count.FOLLOW_UPS] = sum(bool(job_id) for _, job_id in ledger.effects)
    verdict.counts[Count.DEAD] = len(ledger.dead_ids)
    return verdict


def _broken(story, effects, ledger):
    if story.rolled_back:
        if story.starts:
            yield Check.ROLLED_BACK
        return
    if story.must_run() and ledger.job_ids.get(story.label) not in ledger.dead_ids:
        if story.enqueue.atomic and not effects:
            yield Check.MISSING if story.starts else Check.LOST
        elif not ledger.finishes[story.label]:
            yield Check.LOST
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
    if committed - ledger.dead_ids and not (ledger.finishes[label] and committed & started):
        yield Check.LOST


def _started_ids(label, ledger):
    return {job_id for _, job_id in ledger.starts.get(label, ())}
