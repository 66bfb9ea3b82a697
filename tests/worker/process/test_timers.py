from collections import Counter
from datetime import timedelta

import pytest
from django.db import transaction
from django.utils import timezone

from django_delayq import get_queue
from tests.project.tasks import cancel_unpaid, mark, mark_mail
from tests.project.troubles import describe_own_job, open_gate, wait_at_gate
from tests.support.waiting import wait_for
from tests.worker.helpers import (
    wait_for_entries,
    wait_for_result,
    wait_for_state,
    wait_until_serving,
)


@pytest.mark.quick
def test_an_unpaid_order_is_cancelled_and_a_paid_or_rolled_back_one_is_not(manage, journal):
    manage("runqueue")
    wait_until_serving()
    with transaction.atomic():
        cancel_unpaid.using(key="rolled back", delay=0).enqueue("rolled back")
        transaction.set_rollback(True)
    with transaction.atomic():
        paid = cancel_unpaid.using(key="paid", delay=2).enqueue("paid")
        unpaid = cancel_unpaid.using(key="unpaid", delay=2).enqueue("unpaid")
    assert cancel_unpaid.by_key("paid").cancel() == "applied"

    unpaid.result(30)

    [run] = journal.entries("ran")
    assert run["label"] == "unpaid"
    assert run["time"] >= unpaid.due_at.timestamp()
    assert paid.state == "cancelled"


def test_a_timer_longer_than_the_lease_runs_once_across_a_restart(manage, configure, journal):
    configure(LEASE=1)
    workers = [manage("runqueue") for _ in range(3)]
    wait_until_serving()
    job = mark.using(delay=5).enqueue("once")
    assert workers[0].stop() == 0
    workers[0] = manage("runqueue")

    wait_for_result(job)

    assert [worker.stop() for worker in workers] == [0, 0, 0]
    [run] = journal.entries("ran")
    assert run["time"] >= job.due_at.timestamp()
    assert job.attempts == 1


def test_a_worker_holds_no_job_that_is_not_due(manage):
    mark.using(delay=3600).enqueue_many((n,) for n in range(2000))
    manage("runqueue")
    wait_until_serving()

    stats = get_queue().stats()
    assert (stats.scheduled, stats.ready, stats.running) == (2000, 0, 0)


def test_twenty_thousand_timers_of_one_millisecond_each_run_once(manage, configure, journal):
    configure(AUDIT="off")
    due = timezone.now() + timedelta(seconds=4)
    mark.using(at=due).enqueue_many((n,) for n in range(20_000))
    workers = [manage("runqueue", "-v0", "--processes", "2") for _ in range(2)]

    wait_for(lambda: (s := get_queue().stats()).scheduled + s.ready + s.running == 0, 90)

    assert [worker.stop() for worker in workers] == [0, 0]
    runs = journal.entries("ran")
    assert Counter(run["label"] for run in runs) == Counter(range(20_000))
    assert min(run["time"] for run in runs) >= due.timestamp()


def test_a_moved_timer_runs_once_at_its_new_time(manage, journal):
    job = cancel_unpaid.using(key=1, delay=0).enqueue(1)
    assert job.state == "ready"
    assert cancel_unpaid.by_key(1).reschedule(delay=3) == "applied"
    worker = manage("runqueue")

    wait_for_result(job)

    assert worker.stop() == 0
    [run] = journal.entries("ran")
    assert run["time"] >= job.due_at.timestamp()


def test_an_idle_worker_is_told_of_new_work_and_does_not_poll(manage, configure, redis_server):
    configure(AUDIT="off")
    manage("runqueue", "--queues", "default")
    wait_until_serving()
    wait_for(lambda: redis_server.client.pubsub_numsub("delayq:{default}:work")[0][1] == 1)

    def exchanges():
        receipt = next(redis_server.client.scan_iter("delayq:{default}:receipt:*:*:*"))
        return int(redis_server.client.get(receipt).split()[0])

    before = exchanges()
    job = cancel_unpaid.using(queue="default", delay=3600).enqueue(1)
    job.reschedule(delay=2)
    # Without the notification, the worker would sleep for longer than this allows.
    job.result(10)

    assert exchanges() - before <= 8


def test_jobs_start_by_priority_and_then_in_order(burst, journal):
    mark.using(priority="low").enqueue("low")
    mark.enqueue_many((n,) for n in range(300))
    wait_for_state(mark.using(priority="high", delay=0.01).enqueue("high"), "ready")

    burst("--threads", "1")

    assert journal.labels() == ["high", *range(300), "low"]


def test_a_long_queue_does_not_starve_a_short_one(manage, journal):
    manage("runqueue", "-v0", "--threads", "1")
    # Each queue is checked against the database first, and the bulk could be done by then.
    wait_for_result(mark_mail.enqueue("ping"))
    wait_at_gate.enqueue("gate")
    wait_for_entries(journal, "began", 1)
    bulk = mark.enqueue_many(("bulk",) for _ in range(3000))
    mark_mail.enqueue_many(("mail",) for _ in range(5))

    open_gate("gate")
    bulk[-1].result(30)

    assert journal.labels()[:600].count("mail") == 5


def test_only_the_named_queues_are_served(burst):
    jobs = [mark.enqueue("default"), mark_mail.enqueue("mail")]

    burst("--queues", "mail")

    assert [job.state for job in jobs] == ["ready", "succeeded"]


def test_jobs_prefetched_behind_a_long_one_go_back_for_other_workers(manage, journal):
    mark.enqueue_many((n,) for n in range(50))
    wait_at_gate.enqueue("gate")
    behind = mark.enqueue_many((n,) for n in range(20))
    manage("runqueue", "--threads", "1")
    wait_for_entries(journal, "began", 1)

    wait_for(lambda: get_queue().stats().ready == 20)

    assert {job.attempts for job in behind} == {0}
    open_gate("gate")
    behind[-1].result(30)
    assert journal.labels()[-20:] == list(range(20))


def test_a_task_can_read_its_own_job(burst):
    job = describe_own_job.using(key=4711).enqueue()

    burst()

    assert job.result() == (job.id, 1, "4711", job.due_at)
