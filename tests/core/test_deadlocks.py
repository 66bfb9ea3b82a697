import math

from django_delayq.core.deadlocks import Wait, find_deadlocks


def deadlocked(waits_by_owner, owners=()):
    return {wait.waiter for wait in find_deadlocks(waits_by_owner, lambda queue: owners)}


def test_jobs_that_wait_for_each_other_are_deadlocked_but_not_one_that_waits_for_them():
    waits = {"one": [Wait("a", "b"), Wait("onlooker", "a")], "two": [Wait("b", "a")]}

    assert deadlocked(waits) == {"a", "b"}


def test_a_chain_of_waits_that_ends_at_a_working_job_is_no_deadlock():
    assert deadlocked({"one": [Wait("a", "b"), Wait("b", "working")]}) == set()


def test_a_job_with_one_wait_that_can_end_may_yet_go_on():
    assert deadlocked({"one": [Wait("a", "a"), Wait("a", "working")]}) == set()


def test_a_queue_is_stuck_only_if_waiters_fill_every_process():
    full = {name: [Wait(name, "child", blocks_process=True, queue="default")] for name in "ab"}

    assert deadlocked(full, ["a", "b"]) == {"a", "b"}
    assert deadlocked(full, ["a", "b", "idle"]) == set()
    assert deadlocked(full, []) == set()


def test_a_full_process_is_not_stuck_while_one_of_its_jobs_waits_for_a_working_job():
    waits = [Wait("a", "child", True, queue="default"), Wait("b", "working", True)]

    assert deadlocked({"one": waits}, ["one"]) == set()


def test_the_waits_that_would_time_out_first_fail_and_so_let_the_others_finish():
    left = {"a": 20, "b": 21, "patient": 600, "endless": math.inf}
    waits = [Wait(name, "child", True, queue="default", seconds_left=left[name]) for name in left]

    assert deadlocked({"one": waits}, ["one"]) == {"a", "b"}


def test_a_limit_is_stuck_only_if_waiters_hold_all_its_slots():
    def holder(name):
        return Wait(name, "child", held_slot="sync", queue="default", slot="sync", concurrency=2)

    assert deadlocked({"one": [holder("a")]}) == set()
    assert deadlocked({"one": [holder("a")], "two": [holder("b")]}) == {"a", "b"}
