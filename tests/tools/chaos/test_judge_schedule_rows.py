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
