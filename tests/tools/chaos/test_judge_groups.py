"""The checks on a group's order, rate and holds."""

import pytest

from tests.tools.chaos.limits import GROUP_STARTS_A_SECOND
from tests.tools.chaos.timeline import Kind
from tests.tools.chaos.verdict import Check


def enqueue_in_order(history, group_of_b="same"):
    history.job("a", 1, 1, task="ordered", group="same")
    history.job("b", 2, 2, task="ordered", group=group_of_b)


@pytest.mark.parametrize(
    ("group", "start", "failed"),
    [("same", 12, set()), ("same", 8, {Check.OUT_OF_ORDER}), ("other", 8, set())],
)
def test_no_loss_lets_a_job_start_before_an_earlier_one_of_its_group(history, group, start, failed):
    enqueue_in_order(history, group)
    history.run(10, "a")
    history.run(start, "b")
    history.fault(Kind.FLUSH, 7, 7)
    history.fault(Kind.FLUSH, 9, 9)
    assert history.failed == failed


@pytest.mark.parametrize(
    ("has_finished", "fault", "failed"),
    [
        (True, (Kind.FLUSH, 11.5, 11.5), set()),
        (True, (Kind.EVICT, 10.1, 10.1), set()),
        (True, None, {Check.OUT_OF_ORDER}),
        (True, (Kind.KILL_CHILD, 10, 10), {Check.OUT_OF_ORDER}),
        (True, (Kind.RESTART_REDIS, 11.5, 12), {Check.OUT_OF_ORDER}),
        # The loss came before "b" started, or long after "a" had been recorded.
        (True, (Kind.FLUSH, 10.1, 10.1), {Check.OUT_OF_ORDER}),
        (True, (Kind.FLUSH, 19, 19), {Check.OUT_OF_ORDER}),
        (False, (Kind.FLUSH, 11.5, 11.5), {Check.OUT_OF_ORDER}),
    ],
)
def test_a_job_runs_again_after_a_later_one_only_if_its_end_was_lost(
    history, has_finished, fault, failed
):
    enqueue_in_order(history)
    history.run(10, "a", finish=has_finished)
    history.run(11, "b")
    history.run(20, "a")
    if fault:
        history.fault(*fault)
    assert history.failed == failed


def test_after_a_loss_the_reruns_are_in_order_too(history):
    enqueue_in_order(history)
    history.run(10, "a")
    history.run(11, "b")
    history.fault(Kind.FLUSH, 11.1, 11.1)
    history.run(15, "a")
    history.run(16, "b")
    assert history.failed == set()
    history.run(14, "b")
    assert history.failed == {Check.OUT_OF_ORDER}


def test_a_dead_letter_lets_the_next_job_go(history):
    enqueue_in_order(history)
    history.run(10, "a", finish=False)
    history.die("WorkerLost")
    history.run(11, "b")
    assert history.failed == set()


@pytest.mark.parametrize(("task", "failed"), [("ordered", {Check.OVERLAP}), ("metered", set())])
def test_an_ordered_group_runs_one_job_at_a_time(history, task, failed):
    for start, label in enumerate("ab"):
        history.job(label, start, start, task=task, group="same")
        history.run(10 + start, label, seconds=2)
    assert history.failed == failed


@pytest.mark.parametrize("task", ["ordered", "metered"])
@pytest.mark.parametrize(
    ("seconds", "groups", "failed"),
    [(1.001, 1, set()), (0.999, 1, {Check.OVER_GROUP_RATE}), (0.999, 2, set())],
)
def test_no_window_holds_more_than_a_groups_rate(history, task, seconds, groups, failed):
    for number in range(GROUP_STARTS_A_SECOND + 1):
        history.job(str(number), task=task, group=f"group{number % groups}")
        history.run(10 + seconds * number / GROUP_STARTS_A_SECOND, str(number))
    history.fault(Kind.FLUSH, 10.5, 10.5)
    assert history.failed == failed


@pytest.mark.parametrize(
    ("group", "start", "faults", "failed"),
    [
        ("same", 12, [], {Check.DURING_HOLD}),
        ("same", 13, [], set()),
        ("other", 12, [], set()),
        ("same", 12, [(Kind.KILL_CHILD, 10, 10)], set()),
        ("same", 12, [(Kind.KILL_CHILD, 11, 11)], {Check.DURING_HOLD}),
        ("same", 12, [(Kind.FLUSH, 11, 11)], {Check.DURING_HOLD}),
        ("same", 12, [(Kind.FLUSH, 11, 11), (Kind.KILL_CHILD, 11, 11)], set()),
    ],
)
def test_a_hold_lasts_unless_nothing_knows_of_it(history, group, start, faults, failed):
    history.job("a", task="metered", group="same")
    history.job("b", task="metered", group=group)
    history.run(10, "a", finish=False)
    history.ledger.add("hold", 10, label="a", began=10, seconds=3)
    history.run(13, "a")
    history.run(start, "b")
    for fault in faults:
        history.fault(*fault)
    assert history.failed == failed
