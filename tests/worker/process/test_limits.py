"""Rate limits, concurrency, expiry and pauses across several real workers."""

import os
import signal
import time
from contextvars import Context
from itertools import accumulate
from unittest.mock import Mock

import pytest

from django_delayq import get_queue
from django_delayq.models import JobEvent
from django_delayq.worker.execution.attempt import Attempt
from django_delayq.worker.process.queue_poller import QueuePoller
from tests.broker.looking import commands_run
from tests.project.flow import (
    crash_if,
    five_a_second,
    hourly_at_most,
    one_at_a_time,
    three_at_a_time,
    within_wide_limits,
)
from tests.project.tasks import echo, mark, mark_mail
from tests.project.troubles import open_gate, wait_at_gate
from tests.support.claiming import HandWorker
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_entries, wait_for_record, wait_for_state


def shortest_window(entries, count):
    """The least time in which more than `count` of the entries' jobs started.

    The journal's own times are later by however long this machine kept each thread waiting.
    """
    starts = JobEvent.objects.filter(kind="started", record__in=[entry["id"] for entry in entries])
    wait_for(lambda: starts.count() >= len(entries), 30)
    times = sorted(moment.timestamp() for moment in starts.values_list("at", flat=True))
    return min(later - start for start, later in zip(times, times[count:], strict=False))


def most_at_once(entries):
    steps = {"entered": 1, "left": -1}
    return max(accumulate(steps.get(entry["what"], 0) for entry in entries))


def test_1000_limited_jobs_keep_their_rate_and_order_and_hold_up_no_other(workers, journal):
    get_queue().pause()
    workers(4)
    jobs = five_a_second.enqueue_many((n,) for n in range(1000))
    free = mark.enqueue("free")

    get_queue().resume()

    free.result(30)
    assert get_queue().stats().waiting > 900
    entries = wait_for_entries(journal, "limited", 20)
    assert shortest_window(entries, 5) >= 1
    # Those of one window go to different workers, which begin them in any order.
    assert all(abs(entry["label"] - place) < 5 for place, entry in enumerate(entries))
    assert {entry["attempt"] for entry in entries} == {1}
    assert (jobs[-1].state, jobs[-1].attempts) == ("waiting", 0)


def test_a_queues_rate_holds_for_all_its_tasks_on_all_workers(workers, configure, journal):
    configure(QUEUES={"mail": {"rate_limit": "10/s"}})
    workers(3)

    for n in range(20):
        (mark.using(queue="mail") if n % 2 else mark_mail).enqueue_many([(n,), (n,)])

    assert shortest_window(wait_for_entries(journal, "ran", 40), 10) >= 1


def test_a_limited_job_gets_a_thread_although_another_queue_keeps_them_all_busy(burst, journal):
    mark_mail.enqueue_many([("mail",)] * 4000)
    one_at_a_time.enqueue_many((n,) for n in range(10))

    burst("--threads", "2", "-v0")

    order = [entry["what"] for entry in journal.entries()]
    assert (order.count("left"), order[-1]) == (10, "ran")


def test_short_jobs_under_wide_limits_are_claimed_many_at_a_time(burst, redis_server, journal):
    within_wide_limits.enqueue_many((n,) for n in range(2000))
    redis_server.client.config_resetstat()

    burst("--threads", "1", "-v0")

    assert sorted(journal.labels("limited")) == list(range(2000))
    assert commands_run(redis_server.client)["evalsha"] < 1000


def test_limited_jobs_that_were_prefetched_behind_a_long_one_go_to_another_worker(workers, journal):
    within_wide_limits.enqueue_many((n, "open" if n == 300 else None) for n in range(600))
    workers(1, "--threads", "1")
    wait_for_entries(journal, "began", 1)

    workers(1)

    entries = wait_for_entries(journal, "limited", 599)
    assert sorted(entry["label"] for entry in entries) == [n for n in range(600) if n != 300]


@pytest.mark.parametrize(("idle", "begins"), [(1, True), (0, False)])
def test_a_prefetched_job_never_begins_later_than_its_start_was_counted(idle, begins):
    within_wide_limits.enqueue("late")
    [claimed] = HandWorker().claims.exchange(1, idle).jobs
    attempt = Attempt(claimed, within_wide_limits._declaration, 0, 0, 0)

    attempt.keep_to_limits(time.monotonic() - 0.1, longest_wait=600)

    assert Context().run(attempt.begin, Mock(), Mock()) == begins


@pytest.mark.parametrize(("seconds", "needs_idle"), [(0.01, False), (0.2, True)])
def test_jobs_with_a_rate_are_not_prefetched_from_a_distant_redis(seconds, needs_idle):
    within_wide_limits.enqueue_many([("far",)] * 10)
    claims = HandWorker().claims
    poller = QueuePoller(claims, None, Mock())

    poller.exchanged(claims.exchange(2, idle=2), 2, asked=0, now=seconds)

    assert poller.needs_idle == needs_idle


def test_a_burst_waits_for_a_rate_only_if_that_frees_soon(burst, journal):
    five_a_second.enqueue_many([("soon",)] * 12)
    hourly_at_most.enqueue_many([("late",)] * 3)

    burst()

    assert sorted(journal.labels("limited")) == ["late"] + ["soon"] * 12
    assert get_queue().stats().waiting == 2


def test_each_accounts_jobs_run_one_at_a_time_and_in_order(workers, journal):
    workers(3)
    for n in range(40):
        for account in "abc":
            one_at_a_time.using(group=account).enqueue(f"{account}{n}")
    three_at_a_time.enqueue_many([("async",)] * 60)

    wait_for_entries(journal, "left", 180)

    for account in "abc":
        own = [entry for entry in journal.entries() if entry["label"][1:].isdigit()]
        own = [entry for entry in own if entry["label"][0] == account]
        assert most_at_once(own) == 1
        assert [entry["label"] for entry in own[::2]] == [f"{account}{n}" for n in range(40)]
    assert most_at_once(entry for entry in journal.entries() if entry["label"] == "async") == 3


@pytest.mark.parametrize("victim", ["child", "worker"])
def test_a_crash_does_not_leak_the_slot(workers, configure, journal, victim):
    configure(LEASE=1)
    [first] = workers(1)
    account = one_at_a_time.using(group=7)
    account.enqueue("first", gate="open")
    second = account.enqueue("second")
    [began] = wait_for_entries(journal, "began", 1)
    workers(1)

    os.kill(began["pid"], signal.SIGKILL) if victim == "child" else first.kill()
    wait_for_entries(journal, "began", 2)
    assert second.state == "waiting"
    open_gate("open")

    second.result(30)
    assert journal.labels("entered") == ["first", "first", "second"]


def test_a_limited_job_that_kills_its_process_ends_dead_and_its_group_goes_on(
    workers, configure, journal
):
    configure(LEASE=1)
    killer, *rest = crash_if.using(group=7).enqueue_many([(True,), (False,), (False,)])
    workers(2)

    rest[-1].result(90)

    assert killer.state == "dead"
    assert journal.labels("entered") == [True] * 5 + [False] * 2


def test_a_job_expires_behind_a_busy_worker_and_is_recorded_and_logged(workers, journal):
    [worker] = workers(1, "--threads", "1")
    wait_at_gate.enqueue("open")
    wait_for_entries(journal, "began", 1)
    job = mark.using(expires=0.001).enqueue("late")
    timer = echo.using(delay=0.05).enqueue()
    wait_for_state(timer, "ready")

    open_gate("open")

    record = wait_for_record(job, "expired")
    assert [event.kind for event in record.events.all()] == ["enqueued", "expired"]
    assert "late" not in journal.labels()
    worker.wait_for_output(f"mark {job.id}: expired before it could start")


def test_a_pause_stops_every_worker_and_a_resume_wakes_them(workers, manage, journal):
    workers(3)
    assert manage("delayq", "pause", "default").wait() == 0
    jobs = mark.enqueue_many((n,) for n in range(50))
    late = manage("runqueue")
    late.wait_for_output("The queue default is paused")
    mark_mail.using(delay=0.3).enqueue("other queue").result(30)
    assert journal.labels() == ["other queue"]

    get_queue().resume()

    wait_for(lambda: {job.state for job in jobs} == {"succeeded"}, 10)


def test_a_burst_leaves_a_paused_queue_as_it_is(burst, journal):
    get_queue().pause()
    job = mark.enqueue("paused")

    burst()

    assert (job.state, journal.entries()) == ("ready", [])


def test_workers_pause_a_queue_again_before_they_claim_if_redis_lost_that(
    burst, redis_server, journal
):
    mark.enqueue("paused")
    get_queue().pause()
    assert redis_server.client.hdel("delayq:{default}:meta", "paused", "decided") == 2

    burst()

    assert (get_queue().stats().paused, journal.entries()) == (True, [])


def test_a_job_whose_time_runs_out_while_it_is_prefetched_is_handed_back():
    mark.using(expires=60).enqueue("late")
    [claimed] = HandWorker().claim()
    too_late = (claimed.extras["expires"] + 2) / 1000
    attempt = Attempt(claimed, mark._declaration, 0, 0, too_late - time.monotonic())

    assert not attempt.begin(Mock(), Mock())
    assert attempt.settlement.kind == "returned"
