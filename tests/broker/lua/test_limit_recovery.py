"""Limits hold although Redis loses the slots and the starts that it counts them by."""

import pytest

from django_delayq.broker import EventStream, get_server
from django_delayq.core import fields
from django_delayq.core.job import EventKind, Settlement
from django_delayq.engine.limits import QueueLimits
from django_delayq.engine.recovery import rate_windows
from django_delayq.engine.recovery.restore import restore_queue
from tests.broker.clock import KEY
from tests.broker.looking import BASE, ids
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, store_events

LEASE = 15


def flush(client):
    client.delete(*(key for key in client.scan_iter() if key != KEY.encode()))


def evict_the_windows(client):
    assert client.delete(*client.keys(BASE + "starts:*"))


def test_after_a_flush_only_limited_jobs_wait_and_a_burst_stays_for_them(
    declare, worker, client, clock
):
    exclusive, paced = declare("exclusive", concurrency=1), declare("paced", rate_limit="5/s")
    exclusive.enqueue()
    assert worker.claim()
    clock.advance(1)
    flush(client)
    jobs = [task.enqueue() for task in (echo, paced, exclusive)]

    exchanged = worker.claims.exchange(5)

    assert (ids(exchanged.jobs), exchanged.frees_soon) == (ids(jobs[:1]), True)
    clock.advance(2)
    exchanged = worker.claims.exchange(5)
    assert (ids(exchanged.jobs), exchanged.frees_soon) == (ids(jobs[1:2]), True)
    clock.advance(LEASE - 2.001)
    assert worker.claim() == []
    clock.advance(0.001)
    assert ids(worker.claim()) == ids(jobs[2:])


@pytest.mark.real_redis
def test_a_restart_may_have_lost_a_claim_so_a_slot_waits_a_lease(declare, own_redis, in_process):
    server = own_redis()
    first, _ = declare(concurrency=1).enqueue_many([()] * 2)
    declare("earlier", concurrency=1).using(priority=1).enqueue()
    worker = HandWorker()
    worker.succeed(*worker.claim())
    server.client.save()
    assert ids(worker.claim()) == [first.id]
    server.kill()
    server.start()

    assert first.state == "ready"
    assert HandWorker().claim() == []


def test_slots_that_are_evicted_are_found_again_in_the_running_jobs(declare, worker, client):
    task = declare(concurrency=1)
    task.using(group="a").enqueue()
    task.using(group="b").enqueue()
    in_a, in_b = worker.claim(2)
    next_in_a, next_in_b = (task.using(group=group).enqueue() for group in "ab")

    assert client.delete(BASE + "slots")

    worker.succeed(in_b)
    assert ids(worker.claim(2)) == [next_in_b.id]
    worker.succeed(in_a)
    assert ids(worker.claim(2)) == [next_in_a.id]


@pytest.mark.parametrize("other", ["running", "jobs"])
def test_slots_that_cannot_be_found_again_wait_a_lease(declare, worker, client, other):
    task = declare(concurrency=1)
    task.enqueue()
    assert worker.claim()

    assert client.delete(BASE + "slots", BASE + other) == 2

    task.enqueue()
    assert HandWorker().claim() == []


@pytest.mark.parametrize("lose", [flush, evict_the_windows])
def test_a_worker_counts_its_own_starts_again(declare, worker, client, clock, lose):
    task = declare(rate_limit="3/h")
    task.enqueue_many([()] * 2)
    assert len(worker.run_all()) == 2
    clock.advance(1)
    lose(client)
    task.enqueue_many([()] * 3)

    for _ in range(2):
        assert worker.claim() == []
    clock.advance(LEASE)

    assert len(HandWorker().run_all()) == 1


@pytest.mark.django_db(transaction=True)
@pytest.mark.real_redis
@pytest.mark.parametrize(("lose", "limited"), [(flush, "task"), (evict_the_windows, "queue")])
def test_recorded_starts_are_counted_again(
    declare, configure, client, records_on_each_database, request, lose, limited
):
    if limited == "queue":
        configure(QUEUES={"default": {"rate_limit": "4/h"}})
    task = declare(rate_limit="4/h" if limited == "task" else None)
    worker = HandWorker()
    task.enqueue_many([()] * 2)
    worker.succeed(*worker.claim())
    # A retry counts like any start, and a job that is handed back does not.
    worker.settle(Settlement(*worker.claim(), EventKind.RETURNED))
    worker.retry(*worker.claim(), delay=7200)
    store_events()
    lose(client)
    restore_queue(EventStream(get_server(), "default"))
    task.enqueue_many([()] * 5)
    clock = request.getfixturevalue("clock")
    clock.advance(1)
    assert HandWorker().claim() == []

    for _ in range(2):
        rate_windows.recount("default", QueueLimits("default")(), get_server())

    clock.advance(LEASE)
    assert len(HandWorker().run_all()) == 2


@pytest.mark.django_db(transaction=True)
@pytest.mark.real_redis
@pytest.mark.usefixtures("small_reserve")
def test_a_recorded_start_counts_from_the_latest_that_it_may_have_begun(declare, client, clock):
    declare(rate_limit="4/s").enqueue_many([()] * 8)
    prefetched = HandWorker(lease=0.5).claims.exchange(2, idle=0).jobs
    assert len(prefetched) == 2
    store_events()
    evict_the_windows(client)
    other = HandWorker(lease=0.5)
    assert other.claim() == []

    rate_windows.recount("default", QueueLimits("default")(), get_server())

    clock.advance(0.999 + fields.PREFETCH_MILLIS / 1000)
    assert len(other.claim(4)) == 2
