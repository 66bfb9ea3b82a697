"""The checks on the ticks of a schedule that is a row."""

import pytest

from tests.tools.chaos.timeline import Kind
from tests.tools.chaos.verdict import Check, Count


@pytest.mark.parametrize(
    ("rerun", "fault", "failed"),
    [
        ({}, None, {Check.DOUBLE_TICK}),
        ({}, (Kind.FLUSH, 10.2, 10.2), set()),
        ({}, (Kind.KILL_CHILD, 10.1, 10.1), set()),
        ({}, (Kind.FLUSH, 17, 17), {Check.DOUBLE_TICK}),
        ({"job_id": "another"}, (Kind.FLUSH, 10.2, 10.2), {Check.DOUBLE_TICK}),
    ],
)
def test_a_tick_has_one_job_which_only_a_fault_at_its_end_repeats(history, rerun, fault, failed):
    history.change("repeat", 0)
    history.tick(10, 20)
    history.tick(10, late=8, **rerun)
    if fault:
        history.fault(*fault)
    assert history.failed == failed


def test_a_tick_that_fails_is_lost_until_its_retry_has_run(history):
    history.change("repeat", 0)
    history.tick(10, finish=False)
    assert history.failed == {Check.LOST}
    history.tick(10, late=1)
    assert history.failed == set()


def test_a_tick_must_not_start_early(history):
    history.change("repeat", 0)
    history.tick(10, late=-0.01)
    assert history.failed == {Check.EARLY}


def test_no_fault_excuses_a_gap_between_ticks(history):
    history.change("repeat", 0)
    history.tick(10, 30)
    history.fault(Kind.BLACK_HOLE, 15, 25)
    history.fault(Kind.FLUSH, 26, 26)
    assert history.failed == {Check.TICK_MISSING}
    history.tick(20, late=10)
    assert history.failed == set()


def test_a_cancel_drops_only_the_ticks_whose_jobs_may_not_have_started(history):
    history.change("repeat", 0)
    history.change("cancel", 28)
    assert history.failed == {Check.TICK_MISSING}
    history.fault(Kind.STOP_POSTGRES, 9, 18)
    assert history.failed == set()


@pytest.mark.parametrize(
    ("backlog", "cancelled", "failed"),
    [
        ((10, 45), (10, 20, 30, 40), set()),
        (None, (10, 20, 30, 40), {Check.TICK_MISSING}),
        ((10, 30), (10, 20, 30, 40), {Check.TICK_MISSING}),
        ((11, 45), (10, 20, 30, 40), set()),
        ((13, 45), (10, 20, 30, 40), {Check.TICK_MISSING}),
        ((10, 45, "atomic"), (10, 20, 30, 40), {Check.TICK_MISSING}),
        ((10, 45), (10, 30, 40), {Check.TICK_MISSING}),
    ],
)
def test_a_backlog_excuses_only_the_cancelled_jobs_that_were_behind_it(
    history, backlog, cancelled, failed
):
    history.change("repeat", 0)
    history.change("pause", 48)
    history.cancel_ticks(*cancelled, at=48)
    if backlog:
        history.backlog(*backlog)
    assert history.failed == failed


def test_a_backlog_does_not_excuse_a_cancel_that_no_stop_asked_for(history):
    history.change("repeat", 0)
    history.backlog(10, 45)
    history.cancel_ticks(10, at=15)
    history.tick(20, late=26)
    assert history.failed == {Check.TICK_MISSING}


@pytest.mark.parametrize(
    ("cancelled_at", "backlog_until", "failed"),
    [(48, 45, set()), (12, 45, {Check.TICK_MISSING}), (48, 11, {Check.TICK_MISSING})],
)
def test_ticks_are_skipped_behind_a_job_that_waited_until_its_cancel(
    history, cancelled_at, backlog_until, failed
):
    history.change("repeat", 0, overlap=False)
    history.change("pause", 48)
    history.backlog(10, backlog_until)
    history.cancel_ticks(10, at=cancelled_at)
    assert history.failed == failed


def test_a_tick_whose_job_was_cancelled_does_not_count_as_skipped(history):
    history.change("repeat", 0, overlap=False)
    history.tick(10, seconds=11)
    history.cancel_ticks(20, at=21)
    history.tick(30)
    assert history.failed == {Check.TICK_MISSING}


@pytest.mark.parametrize("late", [0.1, 30])
@pytest.mark.parametrize(
    ("fault", "failed"), [(Kind.FLUSH, set()), (Kind.KILL_CHILD, {Check.LOST})]
)
def test_a_stop_cancels_a_retry_only_if_redis_has_lost_its_attempt(history, late, fault, failed):
    history.change("repeat", 0)
    history.tick(10, late=late, finish=False)
    history.change("pause", at := 10.5 + late)
    history.fault(fault, at, at)
    history.cancel_ticks(*range(10, int(at) + 1, 10), at=at + 1)
    assert history.failed == failed


@pytest.mark.parametrize(
    ("old_run", "failed"),
    [("first", {Check.RUNS_OVERLAP}), ("retry", set()), ("stopped", set()), ("hit", set())],
)
@pytest.mark.parametrize("is_new_run_a_retry", [True, False])
def test_after_a_move_to_another_queue_only_some_runs_may_overlap(
    history, old_run, is_new_run_a_retry, failed
):
    history.change("repeat", 0, overlap=False)
    if old_run == "stopped":
        history.change("pause", 11)
    history.change("repeat", 12, "v2", overlap=False)
    if old_run == "retry":
        history.tick(10, finish=False)
    if old_run == "hit":
        history.fault(Kind.KILL_CHILD, 21.5, 21.5)
    if is_new_run_a_retry:
        history.tick(22, version="v2", queue="atomic", finish=False)
    history.tick(22, version="v2", queue="atomic", late=0.5, seconds=2)
    history.tick(10, late=13)
    assert history.failed == failed


def test_within_a_queue_not_even_a_retry_from_before_a_stop_may_overlap(history):
    history.change("repeat", 0, overlap=False)
    history.tick(10, finish=False)
    history.change("pause", 11)
    history.change("resume", 12, overlap=False)
    history.tick(22, seconds=2)
    history.tick(10, late=13)
    assert history.failed == {Check.RUNS_OVERLAP}


@pytest.mark.parametrize(
    ("overlap", "seconds", "failed"),
    [(False, 11, set()), (False, 1, {Check.TICK_MISSING}), (True, 11, {Check.TICK_MISSING})],
)
def test_a_tick_may_be_skipped_only_beside_the_last_run(history, overlap, seconds, failed):
    history.change("repeat", 0, overlap=overlap)
    history.tick(10, seconds=seconds)
    history.tick(30)
    assert history.failed == failed
    assert history.verdict.counts[Count.SKIPPED] == (not overlap)


@pytest.mark.parametrize(("overlap", "failed"), [(False, {Check.RUNS_OVERLAP}), (True, set())])
def test_runs_overlap_only_if_they_may_whatever_redis_forgets(history, overlap, failed):
    history.change("repeat", 0, overlap=overlap)
    history.tick(10, seconds=11)
    history.tick(20)
    history.fault(Kind.FLUSH, 15, 15)
    assert history.failed == failed


@pytest.mark.parametrize("verb", ["cancel", "pause"])
@pytest.mark.parametrize(
    ("at", "commits", "failed"),
    [(19, True, {Check.TICK_AFTER_CHANGE}), (19, False, set()), (20, True, set())],
)
def test_no_tick_comes_after_a_committed_cancel_or_pause(history, verb, at, commits, failed):
    history.change("repeat", 0)
    history.change(verb, at, commits=commits)
    history.tick(10, 20, late=3)
    assert history.failed == failed


def test_a_resume_does_not_bring_the_ticks_of_the_pause(history):
    history.change("repeat", 0)
    history.change("pause", 5)
    history.change("resume", 15, first=10)
    history.tick(10, 20, late=6)
    assert Check.TICK_AFTER_CHANGE in history.failed


@pytest.mark.parametrize(
    ("commits", "version", "failed"),
    [
        (True, "v2", set()),
        (True, "v1", {Check.TICK_AFTER_CHANGE, Check.NO_TICKS}),
        (False, "v1", set()),
        (False, "v2", {Check.TICK_ROLLED_BACK, Check.NO_TICKS}),
    ],
)
def test_a_tick_has_the_arguments_that_were_last_committed(history, commits, version, failed):
    history.change("repeat", 0)
    history.change("save", 5, "v2", first=10, commits=commits)
    history.tick(10, version=version)
    assert history.failed == failed


def test_a_row_must_outlive_the_faults(history):
    history.change("repeat", 0)
    history.tick(10)
    history.fault(Kind.FLUSH, 12, 12)
    history.change("end", 21)
    assert history.failed == {Check.NO_TICKS}
    history.tick(20)
    assert history.failed == set()


def test_a_change_must_leave_a_running_schedule_its_next_tick(history):
    history.change("repeat", 0, first=0)
    history.change("cancel", 1)
    assert history.failed == {Check.NO_TICKS}
