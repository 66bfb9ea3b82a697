"""Turns the ledger of each trial into a verdict."""

import statistics
from collections import Counter, defaultdict

from tests.tools.chaos.durable.plans import OWN_JOBS, Step, plan_of
from tests.tools.chaos.durable.verdict import (
    LoopCheck,
    LoopCount,
    OrderCheck,
    OrderCount,
    RaceCheck,
    RaceCount,
)
from tests.tools.chaos.verdict import Verdict

MAX_GROWTH = 20_000_000
NOT_ATOMIC_STEPS = (Step.ASYNC, Step.FOLLOW_UP, Step.SEQUEL)


def judge_orders(ledger, plan_of=plan_of):
    verdict = Verdict()
    for label, story in ledger.stories.items():
        plan = plan_of(label)
        for check in set(_broken_by_order(story, plan)):
            verdict.offenders[check].append(_describe(label, ledger, plan))
        if story.calls_of("start"):
            verdict.counts.update(_counted_in_order(story, plan))
    for count, what in (
        (OrderCount.STUMBLES, "stumble"),
        (OrderCount.ROLLED_BACK, "rollback"),
        (OrderCount.UNSENT, "unsent"),
    ):
        verdict.counts[count] = ledger.tally[what]
    return verdict


def _broken_by_order(story, plan):
    done = Counter(deed.step for deed in story.deeds)
    starts, is_cancelled = story.calls_of("start"), bool(story.calls_of("cancel"))
    if done[Step.DOOMED] or not starts:
        yield OrderCheck.UNCALLED
    if not starts:
        return
    if any(times > 1 for step, times in done.items() if step != Step.ASYNC):
        yield OrderCheck.DOUBLED
    if len({call.answer for call in starts}) > 1:
        yield OrderCheck.SECOND_RUN
    if len({deed.detail for deed in story.deeds_of(Step.ASYNC)}) > 1:
        yield OrderCheck.WRONG_RESULT
    if plan.has_sequel and not done[Step.SEQUEL]:
        yield OrderCheck.STRANDED
    # A run that is cancelled before it starts runs nothing.
    must_undo = is_cancelled and bool(done.keys() - {Step.SEQUEL})
    if must_undo != bool(done[Step.UNDO]):
        yield OrderCheck.WRONG_UNDO
    if done[Step.CLOSE]:
        yield from _broken_by_ending(story, plan, done)
    elif must_undo or not is_cancelled:
        yield OrderCheck.STRANDED
        if _accepted(story):
            yield OrderCheck.MESSAGE_LOST


def _broken_by_ending(story, plan, done):
    close = story.deeds_of(Step.CLOSE)[0]
    seen = close.detail
    if close.release == 2 and not done[Step.ADDED]:
        yield OrderCheck.STRANDED
    required = {Step.FOLLOW_UP} if done[Step.ENQUEUING] else set()
    if not story.calls_of("cancel"):
        required |= {Step.RESERVE, plan.extra} - {None, Step.DOOMED}
        required |= {Step.REMOVED} if close.release == 1 else set()
        if seen["has_failed"] != (plan.extra is Step.DOOMED):
            yield OrderCheck.WRONG_RESULT
    if required - done.keys():
        yield OrderCheck.SKIPPED
    # That is None if the cancel came first, and the step must then have written nothing.
    if seen["reservation"] not in (
        [deed.detail for deed in story.deeds_of(Step.RESERVE)] or [None]
    ):
        yield OrderCheck.WRONG_RESULT

    accepted, received = Counter(call.value for call in _accepted(story)), Counter(seen["received"])
    if accepted - received:
        yield OrderCheck.MESSAGE_LOST
    if received - accepted:
        yield OrderCheck.PHANTOM
    known = set()
    for call in story.calls_of("send"):
        if call.answer:
            known.add(call.message)
        elif call.message in known or not seen["has_timed_out"]:
            yield OrderCheck.REFUSED


def _accepted(story):
    """The first accepted send of each id. Any later one is told True, and sends nothing."""
    first = {}
    for call in story.calls_of("send"):
        if call.answer:
            first.setdefault(call.message, call)
    return list(first.values())


def _counted_in_order(story, plan):
    steps = [deed.step for deed in story.deeds]
    endings = [deed.detail for deed in story.deeds_of(Step.CLOSE)]
    sends, accepted = story.calls_of("send"), _accepted(story)
    began = min((deed.time for deed in story.deeds), default=0)
    return {
        OrderCount.STARTED: 1,
        OrderCount.ATOMIC_STEPS: sum(step not in NOT_ATOMIC_STEPS for step in steps),
        OrderCount.OWN_JOBS: len(set(steps).intersection(OWN_JOBS)),
        OrderCount.FAILURES: sum(seen["has_failed"] for seen in endings),
        OrderCount.SLEEPS: int(plan.sleep > 0 and not plan.is_cancelled),
        OrderCount.ACCEPTED: len(accepted),
        OrderCount.EARLY: sum(call.time < began for call in accepted),
        OrderCount.REPEATED: len(sends) - len({call.message for call in sends}),
        OrderCount.LATE: sum(not call.answer for call in sends),
        OrderCount.TIMEOUTS: sum(seen["has_timed_out"] for seen in endings),
        OrderCount.SECOND_STARTS: len(story.calls_of("start")) - 1,
        OrderCount.CANCELS: len(story.calls_of("cancel")[:1]),
        OrderCount.UNDONE: steps.count(Step.UNDO),
        OrderCount.DEPLOYED: int(Step.REMOVED in steps and Step.ADDED in steps),
    }


def judge_races(ledger):
    verdict, distances = Verdict(), []
    for label, story in ledger.stories.items():
        [send] = story.calls_of("send")
        distances.append(abs(send.lateness))
        winners = [(deed.step, deed.detail) for deed in story.deeds]
        if winners == [(Step.SHIP, send.value) if send.answer else (Step.RELEASE, None)]:
            verdict.counts[RaceCount.PAYMENTS if send.answer else RaceCount.TIMEOUTS] += 1
        else:
            by_count = {0: RaceCheck.NO_WINNER, 1: RaceCheck.MISINFORMED}
            check = by_count.get(len(winners), RaceCheck.TWO_WINNERS)
            verdict.offenders[check].append(_describe(label, ledger))
    verdict.counts[RaceCount.RACES] = len(distances)
    verdict.counts[RaceCount.WITHIN_10] = sum(distance <= 0.01 for distance in distances)
    verdict.counts[RaceCount.WITHIN_50] = sum(distance <= 0.05 for distance in distances)
    verdict.counts[RaceCount.MEDIAN] = round(statistics.median(distances) * 1e6)
    return verdict


def judge_loop(ledger, rows, wrong_rows):
    """`wrong_rows` has, for each row that was not changed once, how often it was."""
    verdict = Verdict()
    for row, times in wrong_rows.items():
        check = LoopCheck.DOUBLED if times else LoopCheck.MISSED
        verdict.offenders[check].append(f"row {row} was changed {times} times")
    if set(ledger.totals) != {rows}:
        verdict.offenders[LoopCheck.WRONG_TOTAL].append(f"it returned {ledger.totals}")
    attempts = defaultdict(list)
    for chunk in sorted(ledger.chunks):
        attempts[chunk.attempt].append(chunk)
    for chunks in attempts.values():
        first, most = chunks[0], max(chunk.memory for chunk in chunks)
        if most - first.memory > MAX_GROWTH:
            text = f"process {first.pid} grew from {first.memory:,} to {most:,} bytes"
            verdict.offenders[LoopCheck.GROWTH].append(text)
    longest = max(attempts.values(), key=len)
    figures = {
        LoopCount.ONCE: rows - len(wrong_rows),
        LoopCount.ATTEMPTS: len(attempts),
        LoopCount.UNDONE: len(ledger.chunks) - len({chunk.last_row for chunk in ledger.chunks}),
        LoopCount.LONGEST: longest[-1].last_row - longest[0].last_row,
        LoopCount.FIRST_MEMORY: longest[0].memory // 1000,
        LoopCount.LAST_MEMORY: longest[-1].memory // 1000,
        LoopCount.PEAK_MEMORY: max(chunk.memory for chunk in ledger.chunks) // 1000,
    }
    verdict.counts.update(figures)
    return verdict


def _describe(label, ledger, plan=""):
    story = ledger.stories[label]
    lines = [f"{label} {plan}"]
    for row in sorted([*story.calls, *story.deeds], key=lambda row: row.time):
        lines.append(f"  {row.time:.3f}  {' '.join(str(each) for each in row[:-1] if each != '')}")
    if label in ledger.errors:
        lines.append(f"  a dead letter: {ledger.errors[label]}")
    return "\n".join(lines)
