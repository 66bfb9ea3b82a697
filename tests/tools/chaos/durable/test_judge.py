"""Each check of the durable trials can fail, and a clean ledger fails none."""

import pytest

from tests.tools.chaos.durable.judge import judge_loop, judge_orders, judge_races
from tests.tools.chaos.durable.ledger import Call, Chunk, Deed, DurableLedger, Story
from tests.tools.chaos.durable.plans import Plan, Step
from tests.tools.chaos.durable.verdict import (
    LoopCheck,
    LoopCount,
    OrderCheck,
    OrderCount,
    RaceCheck,
    RaceCount,
)

START, CANCEL = Call("start", "plain.a"), Call("cancel")
RESERVE, REMOVED, ADDED = Deed(Step.RESERVE, "r1"), Deed(Step.REMOVED), Deed(Step.ADDED, release=2)
UNDO, SEQUEL = Deed(Step.UNDO), Deed(Step.SEQUEL)
BEGUN = [START, RESERVE, REMOVED]


def send(value, answer=True, message="payment0", lateness=0):
    return Call("send", answer, message, value, lateness)


def close(*received, release=1, **seen):
    usual = {"reservation": "r1", "has_failed": False, "has_timed_out": False}
    return Deed(Step.CLOSE, {**usual, "received": list(received), **seen}, release)


def ledger_of(*stories):
    ledger = DurableLedger()
    for number, rows in enumerate(stories):
        calls = [row for row in rows if isinstance(row, Call)]
        ledger.stories[f"run{number}"] = Story(calls, [row for row in rows if row not in calls])
    return ledger


def verdict_on(rows, **plan):
    return judge_orders(ledger_of(rows), lambda label: Plan(**plan))


CLEAN = {
    "on the old code": ([*BEGUN, close()], {}),
    "on the new code": ([START, RESERVE, close(release=2), ADDED], {}),
    "across the deploy": ([*BEGUN, close(release=2), ADDED], {}),
    "started twice": ([*BEGUN, START, close()], {}),
    "a repeated id": ([*BEGUN, send("a"), send("b"), close("a")], {}),
    "a late message": ([*BEGUN, send("a", False), close(has_timed_out=True)], {}),
    "cancelled before its start": ([START, CANCEL, SEQUEL], {"has_sequel": True}),
    "cancelled in its first step": ([START, CANCEL, UNDO, close(reservation=None)], {}),
    "cancelled later": ([*BEGUN, CANCEL, UNDO, close()], {"extra": Step.FLAKY}),
    "a failed step": ([*BEGUN, close(has_failed=True)], {"extra": Step.DOOMED}),
    "a plain step run twice": ([*BEGUN, *[Deed(Step.ASYNC, "id")] * 2, close()], {}),
}
BROKEN = [
    (OrderCheck.DOUBLED, [*BEGUN, REMOVED, close()], {}),
    (OrderCheck.DOUBLED, [*BEGUN, *[Deed(Step.FOLLOW_UP)] * 2, close()], {}),
    (OrderCheck.MESSAGE_LOST, [*BEGUN, send("a"), close(has_timed_out=True)], {}),
    (OrderCheck.STRANDED, [START], {}),
    (OrderCheck.STRANDED, BEGUN, {}),
    (OrderCheck.STRANDED, [*BEGUN, close(release=2)], {}),
    (OrderCheck.STRANDED, [*BEGUN, CANCEL, UNDO], {}),
    (OrderCheck.STRANDED, [START, CANCEL], {"has_sequel": True}),
    (OrderCheck.SKIPPED, [START, RESERVE, close()], {}),
    (OrderCheck.SKIPPED, [*BEGUN, close()], {"extra": Step.FLAKY}),
    (OrderCheck.SKIPPED, [*BEGUN, Deed(Step.ENQUEUING), close()], {}),
    (OrderCheck.UNCALLED, [RESERVE], {}),
    (OrderCheck.UNCALLED, [*BEGUN, Deed(Step.DOOMED), close()], {}),
    (OrderCheck.WRONG_RESULT, [*BEGUN, close(reservation="rolled back")], {}),
    (OrderCheck.WRONG_RESULT, [*BEGUN, CANCEL, UNDO, close(reservation=None)], {}),
    (OrderCheck.WRONG_RESULT, [*BEGUN, close(has_failed=True)], {}),
    (OrderCheck.WRONG_RESULT, [*BEGUN, Deed(Step.ASYNC, "a"), Deed(Step.ASYNC, "b"), close()], {}),
    (OrderCheck.PHANTOM, [*BEGUN, close("rolled back")], {}),
    (OrderCheck.PHANTOM, [*BEGUN, send("a"), close("a", "a")], {}),
    (OrderCheck.PHANTOM, [*BEGUN, send("a"), send("b"), close("a", "b")], {}),
    (OrderCheck.PHANTOM, [*BEGUN, send("a", False), close("a", has_timed_out=True)], {}),
    (OrderCheck.REFUSED, [*BEGUN, send("a", False), close()], {}),
    (OrderCheck.REFUSED, [*BEGUN, send("a"), send("b", False), close("a", has_timed_out=True)], {}),
    (OrderCheck.SECOND_RUN, [*BEGUN, Call("start", "plain.b"), close()], {}),
    (OrderCheck.WRONG_UNDO, [*BEGUN, CANCEL, close()], {}),
    (OrderCheck.WRONG_UNDO, [*BEGUN, UNDO, close()], {}),
]


@pytest.mark.parametrize(("rows", "plan"), CLEAN.values(), ids=CLEAN)
def test_a_run_that_kept_its_promises_passes(rows, plan):
    verdict = verdict_on(rows, **plan)

    assert verdict.failed == set()
    assert verdict.counts[OrderCount.STARTED] == 1


@pytest.mark.parametrize(("check", "rows", "plan"), BROKEN)
def test_a_broken_promise_fails_its_own_check(check, rows, plan):
    assert verdict_on(rows, **plan).failed == {check}


def test_every_check_of_a_run_is_shown_to_fail():
    assert {check for check, _, _ in BROKEN} == set(OrderCheck)


def test_a_stranded_runs_message_is_lost_too():
    assert verdict_on([*BEGUN, send("a")]).failed == {OrderCheck.STRANDED, OrderCheck.MESSAGE_LOST}


def test_an_offender_is_shown_with_its_rows_and_its_error():
    ledger = ledger_of(BEGUN)
    ledger.add("dead", 0, label="run0", error="WorkflowDiverged()")

    [text] = judge_orders(ledger, lambda label: Plan()).offenders[OrderCheck.STRANDED]

    assert "reserve r1" in text
    assert "a dead letter: WorkflowDiverged()" in text


SHIP, RELEASE = Deed(Step.SHIP, "a"), Deed(Step.RELEASE)


def test_races_are_counted_by_their_winners_and_their_closeness():
    verdict = judge_races(
        ledger_of(
            [send("a", lateness=-0.002), SHIP],
            [send("a", lateness=0.02), SHIP],
            [send("a", False, lateness=0.2), RELEASE],
        )
    )

    assert verdict.failed == set()
    assert [verdict.counts[count] for count in RaceCount] == [3, 2, 1, 1, 2, 20_000]


@pytest.mark.parametrize(
    ("check", "rows"),
    [
        (RaceCheck.TWO_WINNERS, [send("a"), SHIP, RELEASE]),
        (RaceCheck.TWO_WINNERS, [send("a"), SHIP, SHIP]),
        (RaceCheck.NO_WINNER, [send("a")]),
        (RaceCheck.MISINFORMED, [send("a"), RELEASE]),
        (RaceCheck.MISINFORMED, [send("a", False), SHIP]),
    ],
)
def test_a_race_fails_unless_its_one_winner_is_the_one_that_the_sender_knew(check, rows):
    assert judge_races(ledger_of(rows)).failed == {check}


def loop_verdict(wrong_rows=(), totals=(30,), last_memory=81_000_000):
    chunks = [
        Chunk(1, "killed", 7, 10, 90_000_000),
        *(Chunk(row, "last", 8, row, 80_000_000) for row in (10, 20)),
        Chunk(30, "last", 8, 30, last_memory),
    ]
    return judge_loop(DurableLedger(chunks=chunks, totals=list(totals)), 30, dict(wrong_rows))


def test_a_loop_may_repeat_a_chunk_that_did_not_commit():
    verdict = loop_verdict()

    assert verdict.failed == set()
    assert [verdict.counts[count] for count in LoopCount] == [30, 2, 1, 20, 80_000, 81_000, 90_000]


@pytest.mark.parametrize(
    ("check", "change"),
    [
        (LoopCheck.DOUBLED, {"wrong_rows": {4: 2}}),
        (LoopCheck.MISSED, {"wrong_rows": {4: 0}}),
        (LoopCheck.WRONG_TOTAL, {"totals": []}),
        (LoopCheck.WRONG_TOTAL, {"totals": [40]}),
        (LoopCheck.GROWTH, {"last_memory": 101_000_000}),
    ],
)
def test_each_check_of_the_loop_can_fail(check, change):
    assert loop_verdict(**change).failed == {check}
