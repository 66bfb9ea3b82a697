"""The checks on a dependent, "b", and its prerequisite, "a"."""

import pytest

from tests.tools.chaos.timeline import Kind
from tests.tools.chaos.verdict import Check, Count

# Given a database that is down at the time.
ONLY_IN_REDIS = {"how": "direct", "at": -1}
UNKEYED = {"how": "direct", "keyed": False, "at": 0.1}


def test_a_dependent_is_stranded_once_all_its_prerequisites_have_succeeded(history):
    history.job("a")
    history.job("slow")
    history.job("b", after=["a", "slow"])
    history.run(1, "a")
    assert history.failed == {Check.LOST}
    history.run(2, "slow")
    history.fault(Kind.FLUSH, 2.1, 2.1)
    assert history.failed == {Check.STRANDED}
    history.run(3, "b")
    assert history.failed == set()


def test_a_cancelled_prerequisite_frees_its_dependents_and_theirs(history):
    history.job("a", due=5)
    history.job("b", after=["a"])
    history.job("c", after=["b"])
    history.call("cancel", 1, subject="a")
    assert history.failed == set()
    assert history.verdict.counts[Count.FORSAKEN] == 1


def test_a_cancel_that_came_too_late_frees_a_dependent_only_if_the_attempt_may_be_lost(history):
    history.job("a")
    history.job("b", after=["a"])
    history.run(1, "a", seconds=0.2)
    history.call("cancel", 1.1, subject="a")
    assert history.failed == {Check.STRANDED}
    history.fault(Kind.KILL_CHILD, 1.2, 1.2)
    assert history.failed == set()


@pytest.mark.parametrize(
    ("error", "details", "failed"),
    [
        ("UnknownPrerequisite", UNKEYED, {Check.STRANDED}),
        ("UnknownPrerequisite", ONLY_IN_REDIS, set()),
        ("TypeError", ONLY_IN_REDIS, {Check.STRANDED}),
        ("WorkerLost", {}, set()),
    ],
)
def test_a_dependent_may_die_of_a_prerequisite_only_if_that_may_be_lost(
    history, error, details, failed
):
    history.fault(Kind.STOP_POSTGRES, -2, 0)
    history.job("a", **details)
    history.job("b", after=["a"])
    history.run(0.5, "a")
    history.fault(Kind.FLUSH, 1, 1)
    history.die(error, "b")
    assert history.failed == failed


@pytest.mark.parametrize(("details", "failed"), [(UNKEYED, {Check.RAISED}), (ONLY_IN_REDIS, set())])
def test_a_call_may_miss_a_prerequisite_only_if_that_may_be_lost(history, details, failed):
    history.fault(Kind.STOP_POSTGRES, -2, 0)
    history.job("a", **details)
    history.run(0.5, "a")
    history.fault(Kind.FLUSH, 1, 1)
    history.job("b", 2, after=["a"], how="direct", error="JobNotFound('no such job')")
    assert history.failed == failed


@pytest.mark.parametrize(("start", "failed"), [(1.5, {Check.PREMATURE}), (2.5, set())])
def test_a_dependent_starts_after_its_prerequisite_has_finished(history, start, failed):
    history.job("a")
    history.job("b", after=["a"])
    history.run(1, "a", seconds=1)
    history.run(start, "b")
    assert history.failed == failed


def test_the_dependent_of_a_job_that_never_ran_must_not_start(history):
    history.job("a", due=5)
    history.job("b", after=["a"])
    history.call("cancel", 1, subject="a")
    history.run(2, "b")
    assert history.failed == {Check.PREMATURE}


@pytest.mark.parametrize(
    ("results", "flush", "failed"),
    [
        (["a", "other"], None, set()),
        (["other", "a"], 2, {Check.WRONG_RESULTS}),
        (["a", None], 2, {Check.WRONG_RESULTS}),
        (None, None, {Check.WRONG_RESULTS}),
        (None, 2, {Check.WRONG_RESULTS}),
    ],
)
def test_results_are_right_whatever_redis_has_lost(history, results, flush, failed):
    for label in ("a", "other"):
        history.job(label)
        history.run(1, label)
    history.job("b", after=["a", "other"])
    if flush:
        history.fault(Kind.FLUSH, flush, flush)
    history.run(10, "b")
    history.ledger.add("results", 10, label="b", results=results)
    assert history.failed == failed
