"""Each check fails on a ledger that breaks its promise, and passes on one that just keeps it."""

import pytest

from tests.tools.chaos.ledger import Ledger, Visit
from tests.tools.chaos.timeline import Kind
from tests.tools.chaos.verdict import Check, Count


@pytest.mark.parametrize(
    "details", [{}, {"killed": True}, {"how": "direct"}, {"how": "direct", "keyed": False}]
)
def test_a_committed_job_is_lost_until_it_finishes_whatever_redis_forgets(history, details):
    history.call("enqueue", 0, **details)
    history.fault(Kind.FLUSH, 1, 1)
    assert history.failed == {Check.LOST}
    history.run(2, finish=False)
    assert history.failed == {Check.LOST}
    history.run(3)
    assert history.failed == set()
    assert history.verdict.counts[Count.RERUNS] == 1


def test_a_call_that_never_returned_outside_a_transaction_may_go_either_way(history):
    history.call("enqueue", 0, how="direct", killed=True)
    assert history.failed == set()
    history.run(1)
    assert history.failed == set()


@pytest.mark.parametrize("verb", ["cancel", "enqueue"])
@pytest.mark.parametrize(("how", "failed"), [("commit", set()), ("rollback", {Check.LOST})])
def test_only_a_committed_cancel_or_replacement_frees_a_job(history, verb, how, failed):
    history.call("enqueue", 0, 5)
    history.call(verb, 1, label="b", how=how)
    if (verb, how) == ("enqueue", "commit"):
        history.run(2, "b")
    assert history.failed == failed


@pytest.mark.parametrize("keyed", [True, False])
def test_a_job_may_be_lost_only_if_the_database_was_down_and_redis_then_lost_data(history, keyed):
    history.call("enqueue", 1, 30, how="direct", keyed=keyed)
    history.fault(Kind.STOP_POSTGRES, 0, 2)
    assert history.failed == {Check.LOST}
    history.fault(Kind.FLUSH, 5, 5)
    assert history.failed == set()
    assert history.verdict.counts[Count.UNSAVED] == 1


def test_a_dead_letter_is_counted_and_not_lost(history):
    history.call("enqueue", 0)
    history.die("WorkerLost")
    assert history.failed == set()
    assert history.verdict.counts[Count.DEAD] == 1


def test_a_rolled_back_job_must_not_run(history):
    history.call("enqueue", 0, how="rollback")
    assert history.failed == set()
    history.run(1)
    assert history.failed == {Check.ROLLED_BACK}


@pytest.mark.parametrize(
    ("move", "start", "failed"),
    [
        (None, 4.99, {Check.EARLY}),
        (None, 5, set()),
        ({"due": 9, "how": "direct", "outcome": "applied"}, 6, {Check.EARLY}),
        ({"due": 9, "how": "direct", "outcome": "applied"}, 9, set()),
        ({"due": 9}, 6, {Check.IGNORED}),
        ({"due": 2}, 3, set()),
        ({"due": 2}, 1.5, {Check.EARLY}),
        ({"due": 2, "how": "rollback"}, 3, {Check.EARLY}),
    ],
)
def test_a_job_must_not_start_before_it_is_due(history, move, start, failed):
    history.call("enqueue", 0, 5)
    if move:
        history.call("move", 1, **move)
    history.run(start)
    assert history.failed == failed


@pytest.mark.parametrize(
    ("outcome", "start", "failed"),
    [("applied", 3, {Check.AFTER_CANCEL}), ("applied", 1.5, set()), ("running", 3, set())],
)
def test_a_job_must_not_start_after_an_applied_cancel(history, outcome, start, failed):
    history.call("enqueue", 0, 1)
    history.call("cancel", 2, how="direct", outcome=outcome)
    history.run(start)
    assert history.failed == failed


def test_a_cancel_while_the_database_is_down_holds_unless_redis_forgets_it(history):
    history.call("enqueue", 0, 9)
    history.fault(Kind.STOP_POSTGRES, 1, 3)
    history.call("cancel", 2, how="direct", outcome="applied")
    history.run(9)
    assert history.failed == {Check.AFTER_CANCEL}
    history.fault(Kind.FLUSH, 6, 6)
    assert history.failed == set()


@pytest.mark.parametrize("verb", ["cancel", "enqueue", "move"])
@pytest.mark.parametrize(("at", "failed"), [(9.98, {Check.IGNORED}), (9.995, set())])
def test_a_change_committed_before_due_binds_while_the_database_is_up(history, verb, at, failed):
    history.call("enqueue", 0, 10)
    history.call(verb, at, 20, label="b")
    history.run(10)
    history.run(20, "b")
    assert history.failed == failed
    history.fault(Kind.STOP_POSTGRES, 2, 3)
    assert history.failed == failed
    history.fault(Kind.STOP_POSTGRES, 9.999, 11)
    assert history.failed == set()


@pytest.mark.parametrize(("killed", "failed"), [(9, {Check.IGNORED}), (11, set())])
def test_a_cancel_binds_if_its_producer_was_killed_before_the_job_was_due(history, killed, failed):
    history.call("enqueue", 0, 10)
    history.call("cancel", 8, killed=True)
    history.ledger.note_kills({"producer": killed})
    history.run(10)
    assert history.failed == failed


def test_a_cancel_binds_until_the_time_that_a_move_has_set(history):
    history.call("enqueue", 0, 2)
    history.call("move", 1, 10)
    history.call("cancel", 5)
    history.run(10)
    assert history.failed == {Check.IGNORED}


@pytest.mark.parametrize(
    ("visit", "failed"),
    [
        (Visit(1, 0, "Give a copy a PREFIX"), set()),
        (Visit(1, 1, "Give a copy a PREFIX"), {Check.COPY_SERVED}),
        (Visit(None, 0, "Give a copy a PREFIX"), {Check.COPY_SERVED}),
        (Visit(0, 0, "Give a copy a PREFIX"), {Check.COPY_SERVED}),
        (Visit(1, 0, "ImportError"), {Check.COPY_SERVED}),
    ],
)
def test_a_copys_worker_must_exit_with_a_refusal_and_run_nothing(history, visit, failed):
    history.ledger.visits.append(visit)
    assert history.failed == failed


def test_a_cancel_that_overtakes_its_enqueue_is_caught(history):
    history.call("enqueue", 0, 2)
    history.call("cancel", 1, how="direct", outcome="not_found")
    history.run(2)
    assert history.failed == {Check.IGNORED}


def test_an_atomic_job_has_exactly_one_effect(history):
    history.call("enqueue", 0, atomic=True)
    assert history.failed == {Check.LOST}
    history.run(1)
    history.run(2)
    assert history.failed == {Check.MISSING}
    history.effect()
    assert history.failed == set()
    history.effect()
    assert history.failed == {Check.DOUBLED}


def test_one_enqueue_makes_one_job(history):
    history.call("enqueue", 0)
    history.run(1)
    history.run(2, job_id="another")
    assert history.failed == {Check.DOUBLED}


def test_exactly_the_committed_follow_up_runs(history):
    history.call("enqueue", 0, atomic=True)
    history.run(1)
    history.effect("committed")
    assert history.failed == {Check.LOST}
    history.run(2, "a+", "committed")
    assert history.failed == set()
    history.run(3, "a+", "of another attempt")
    assert history.failed == {Check.DOUBLED, Check.ROLLED_BACK}


def test_a_call_may_raise_only_while_the_database_is_down(history):
    history.call("enqueue", 1, how="direct", error="BrokerUnavailable()")
    assert history.failed == {Check.RAISED}
    history.fault(Kind.STOP_POSTGRES, 0, 2)
    assert history.failed == set()
    assert history.verdict.counts[Count.RAISED] == 1


def test_a_torn_line_is_read_only_once_it_is_whole(tmp_path):
    ledger, file = Ledger(), tmp_path / "1.jsonl"
    line = '{"what": "finish", "time": 1, "label": "a", "began": 0}\n'
    file.write_text(line + line[:20])
    ledger.catch_up(tmp_path)
    assert ledger.finishes == {"a": [(0, 1)]}
    file.write_text(line * 2)
    ledger.catch_up(tmp_path)
    assert ledger.finishes == {"a": [(0, 1), (0, 1)]}
