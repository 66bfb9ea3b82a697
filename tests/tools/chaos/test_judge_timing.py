"""The checks on when jobs start: rates, groups, expiry, pauses and ticks."""

import pytest

from tests.tools.chaos.ledger import Pause
from tests.tools.chaos.limits import STARTS_A_SECOND
from tests.tools.chaos.timeline import Kind
from tests.tools.chaos.verdict import Check


@pytest.mark.parametrize(
    ("seconds", "fault", "failed"),
    [
        (1.001, None, set()),
        (0.999, None, {Check.OVER_RATE}),
        (0.999, (Kind.FLUSH, 10.5, 10.5), {Check.OVER_RATE}),
        (0.999, (Kind.RESTART_REDIS, 10.4, 10.5), {Check.OVER_RATE}),
    ],
)
def test_no_window_holds_more_than_the_rate(history, seconds, fault, failed):
    for number in range(STARTS_A_SECOND + 1):
        history.job(str(number), task="paced")
        history.run(10 + seconds * number / STARTS_A_SECOND, str(number))
    if fault:
        history.fault(*fault)
    assert history.failed == failed


@pytest.mark.parametrize(
    ("group", "start", "fault", "failed"),
    [
        ("same", 11, None, set()),
        ("other", 10.5, None, set()),
        ("same", 10.5, None, {Check.OVERLAP}),
        ("same", 10.5, (Kind.CUT_AOF, 10.1, 10.2), {Check.OVERLAP}),
        ("same", 10.5, (Kind.BLACK_HOLE, 7, 10.2), {Check.OVERLAP}),
        ("same", 10.5, (Kind.STOP_POSTGRES, 10, 11), {Check.OVERLAP}),
        ("same", 10.5, (Kind.KILL_WORKER, 10.1, 10.2), {Check.OVERLAP}),
    ],
)
def test_a_group_runs_one_job_whatever_fails(history, group, start, fault, failed):
    history.job("a", task="exclusive", group="same")
    history.job("b", task="exclusive", group=group)
    history.run(10, "a", seconds=1)
    history.run(start, "b")
    if fault:
        history.fault(*fault)
    assert history.failed == failed


def test_an_attempt_that_is_killed_holds_its_group_until_its_last_sign_of_life(history):
    history.job("a", task="exclusive", group="same")
    history.run(10, finish=False)
    history.run(13)
    history.ledger.add("alive", 12.9, label="a", began=10)
    assert history.failed == set()
    history.ledger.add("alive", 13.1, label="a", began=10)
    assert history.failed == {Check.OVERLAP}
    history.fault(Kind.STOP_POSTGRES, 9, 11)
    history.fault(Kind.FLUSH, 12, 12)
    assert history.failed == set()


@pytest.mark.parametrize(
    ("expiry", "move", "start", "failed"),
    [
        ({"expires_at": 3}, None, 3, set()),
        ({"expires_at": 3}, None, 4, {Check.AFTER_EXPIRY}),
        ({"expires_at": 3}, 3.5, 4, {Check.AFTER_EXPIRY}),
        ({"expires_in": 1}, None, 3, set()),
        ({"expires_in": 1}, None, 4, {Check.AFTER_EXPIRY}),
        ({"expires_in": 1}, 3.5, 4, set()),
    ],
)
def test_a_job_must_not_start_after_its_expiry(history, expiry, move, start, failed):
    history.call("enqueue", 0, 2, **expiry)
    if move:
        history.call("move", 1, move)
    history.run(start)
    assert history.failed == failed


@pytest.mark.parametrize(
    ("outcome", "failed"), [("applied", {Check.AFTER_EXPIRY}), ("pending", set())]
)
def test_a_move_to_the_present_restarts_an_expiry_when_redis_gets_it(history, outcome, failed):
    history.call("enqueue", 0, 2, expires_in=1)
    history.call("move", 1, 1, how="direct", outcome=outcome)
    history.run(9)
    assert history.failed == failed


@pytest.mark.parametrize(("seconds", "failed"), [(1, set()), (100, {Check.LOST})])
def test_an_expiry_frees_a_job_only_once_it_has_passed(history, seconds, failed):
    history.call("enqueue", 0, expires_in=seconds)
    history.job("last")
    history.run(10, "last")
    assert history.failed == failed


@pytest.mark.parametrize(
    ("queue", "start", "flush", "failed"),
    [
        ("plain", 3, None, {Check.WHILE_PAUSED}),
        ("plain", 3, 0.5, {Check.WHILE_PAUSED}),
        ("plain", 3, 2.5, {Check.WHILE_PAUSED}),
        ("plain", 5, None, set()),
        ("atomic", 3, None, set()),
    ],
)
def test_a_paused_queue_starts_nothing_whatever_redis_forgets(history, queue, start, flush, failed):
    history.call("enqueue", 0)
    history.ledger.pauses.append(Pause(queue, 1, 2, 4))
    history.run(start)
    if flush:
        history.fault(Kind.FLUSH, flush, flush)
    assert history.failed == failed


@pytest.mark.parametrize(
    ("second_id", "has_fault", "failed"),
    [
        ("same", True, set()),
        ("same", False, {Check.DOUBLE_TICK}),
        ("other", True, {Check.DOUBLE_TICK}),
    ],
)
def test_a_tick_has_one_job_which_only_a_fault_repeats(history, second_id, has_fault, failed):
    history.ledger.add("tick", 1.1, tick=1, job_id="same")
    history.ledger.add("tick", 2.1, tick=1, job_id=second_id)
    history.ledger.add("tick", 3.1, tick=3, job_id="next")
    if has_fault:
        history.fault(Kind.FLUSH, 2, 2)
    assert history.failed == failed


def test_a_schedule_must_outlive_the_faults(history):
    history.ledger.add("tick", 1, tick=1, job_id="first")
    history.fault(Kind.FLUSH, 2, 2)
    assert history.failed == {Check.NO_TICKS}
    history.ledger.add("tick", 3, tick=3, job_id="second")
    assert history.failed == set()
