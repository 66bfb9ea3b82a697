"""A run meets code that differs from the code which wrote its journal."""

from uuid import uuid4

import pytest

from django_delayq import JobCancelled, WorkflowDiverged, delayed_task
from django_delayq.core import registry
from tests.workflows.conftest import deploy


@pytest.fixture
def script(step):
    """Deploys a workflow from words: "-" sleeps for a minute, and "a1" is step(a, 1)."""
    steps = {name: step(name) for name in "abc"}

    def script(text, **options):
        def body(flow):
            for word in text.split():
                flow.sleep(60) if word == "-" else flow.step(steps[word[0]], *word[1:])

        return deploy(body, **options)

    return script


def ran(calls):
    return " ".join(map("".join, calls))


@pytest.mark.parametrize(
    ("before", "after", "steps"),
    [
        ("a b - c", "b - c", "a b c"),
        ("a b - c", "a - c", "a b c"),
        ("a1 a2 - c", "a2 - c", "a1 a2 c"),
        ("a - c", "a - b c", "a b c"),
        ("a - b c", "a - c", "a c"),
        ("a b - c", "b a - c", "a b c"),
        ("a - a", "a - a a", "a a a"),
    ],
)
def test_a_safe_change_repeats_and_skips_nothing(delayq, script, calls, before, after, steps):
    run = script(before).enqueue()
    delayq.run()

    script(after)
    delayq.advance(minutes=1)

    assert (run.state, ran(calls)) == ("succeeded", steps)


@pytest.mark.parametrize(
    ("after", "cause"),
    [
        ("c a1 - b", r"calls step\(c\) where the journal has sleep\(\) as entry 2"),
        ("a2 - b", r"calls step\(a\) with other arguments where the journal has step\(a\)"),
        ("a1 b", r"calls step\(b\) where the journal has sleep"),
        ("- a1 b", r"calls step\(a\) where the journal has step\(a\) as entry 1"),
        ("a1", "The code ends where"),
    ],
)
def test_other_changes_run_nothing_until_the_code_is_back(delayq, script, calls, after, cause):
    run = script("a1 - b").enqueue()
    delayq.run()

    script(after)
    with pytest.raises(WorkflowDiverged, match=cause):
        delayq.advance(minutes=1)
    assert (run.state, ran(calls)) == ("dead", "a1")

    script("a1 - b")
    run.replay()
    delayq.run()
    assert (run.state, ran(calls)) == ("succeeded", "a1 b")


def test_a_random_argument_is_a_divergence_even_if_the_body_catches_exceptions(delayq, step, calls):
    charge = step("charge")

    @deploy
    def flow(flow):
        try:
            flow.step(charge, uuid4())
        except Exception:
            return
        flow.sleep(60)

    flow.enqueue()
    with pytest.raises(WorkflowDiverged):
        delayq.advance(minutes=1)
    assert len(calls) == 1


def test_a_step_is_the_same_however_its_arguments_are_written_and_after_a_rename(delayq, calls):
    def charge(order, options):
        calls.append(order)

    old = delayed_task(charge, name="old")
    run = deploy(lambda flow: [flow.step(old, 1, {"a": 1, "b": {8, 0}}), flow.sleep(60)]).enqueue()
    delayq.run()

    del registry._by_name["old"]
    new = delayed_task(charge, name="new", aliases=["old"])
    deploy(lambda flow: [flow.step(new, options={"b": {0, 8}, "a": 1}, order=1), flow.sleep(5)])
    delayq.advance(minutes=1)

    assert (run.state, calls) == ("succeeded", [1])


def test_a_run_keeps_the_version_under_which_it_started(delayq):
    def body(flow):
        flow.sleep(60)
        return flow.version

    old = deploy(body).enqueue()
    delayq.run()
    new = deploy(body, version=2).enqueue()
    delayq.advance(minutes=1)

    assert (old.result(), new.result()) == (1, 2)


def test_older_code_leaves_a_newer_run_to_the_newer_code(delayq, script, calls):
    run = script("- a", version=2).enqueue()
    delayq.run()

    script("- b")
    delayq.advance(minutes=2)
    script("- a", version=2)
    delayq.advance(minutes=5)

    assert (run.state, calls) == ("succeeded", ["a"])


def test_a_cancelled_run_never_goes_back_to_its_main_path(delayq, step, calls):
    ship = step("ship")

    @deploy
    def flow(flow):
        try:
            flow.receive("paid", timeout=None)
        except JobCancelled:
            flow.sleep(60)

    run = flow.enqueue()
    delayq.run()
    run.cancel()
    delayq.run()

    deploy(lambda flow: [flow.sleep(60), flow.step(ship)])
    with pytest.raises(WorkflowDiverged):
        delayq.advance(minutes=1)
    assert calls == []


def test_older_code_leaves_alone_an_old_run_that_newer_code_has_taken_further(
    delayq, script, calls
):
    run = script("- a - b").enqueue()
    delayq.run()
    script("- - b", version=2)
    delayq.advance(minutes=1)

    script("- a - b")
    delayq.advance(minutes=2)
    script("- - b", version=2)
    delayq.advance(minutes=5)

    assert (run.state, calls) == ("succeeded", ["b"])
