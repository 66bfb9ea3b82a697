"""Redis evicts some of a queue's keys, and nothing comes of it but a line in the log."""

import pytest
from django.db import transaction

from django_delayq import get_job, get_queue
from django_delayq.broker import EventStream, Stage, find_damage, get_server, rebuild
from django_delayq.core.job import EventKind, Settlement
from django_delayq.db.audit.consumer import store_pending
from django_delayq.engine.dependencies import prerequisites
from django_delayq.engine.recovery import repair
from django_delayq.engine.recovery.restore import restore_queue
from django_delayq.exceptions import BrokerUnavailable, JobNotFound
from django_delayq.models import JobRecord, Pause
from tests.broker.looking import BASE, depths, drain, ids, listed
from tests.db.helpers import delayq, hour, relay_all, rows, timers, with_databases
from tests.project.tasks import echo
from tests.support import indexes
from tests.support.claiming import (
    HandWorker,
    dead_letter,
    declare_task,
    do_chores,
    enqueue_from,
    store_events,
)
from tests.support.waiting import wait_for

pytestmark = with_databases

KINDS = [
    *("meta", "jobs", "keys", "events", "deliveries", "lanes", "scheduled:0", "ready:0"),
    *("tombstones:0", "running", "leases", "dead", "dead:*", "dead-groups", "tasks", "about"),
    *("waiting", "chores", "needs", "expiries", "limiters", "scheduled:0:*", "turns:*", "line:*"),
    "blocked:*",
]


@pytest.fixture
def evict(redis):
    def evict(*patterns):
        for pattern in patterns:
            assert redis.client.delete(*redis.client.keys(BASE + pattern))

    return evict


def damage():
    return find_damage(get_server(), "default")


def recover():
    """What a worker does unasked."""
    restore_queue(EventStream(get_server(), "default"))
    store_events()


def timer(key, number=1):
    return echo.using(key=key, at=hour(number)).enqueue()


@pytest.mark.parametrize(
    "kinds",
    [*([kind] for kind in KINDS), ["jobs", "lanes", "limiters"], KINDS[1:], ["meta", "jobs"]],
    ids=lambda kinds: "+".join(kinds[:3]),
)
def test_every_job_runs_whichever_keys_are_evicted(scratch_registry, redis, evict, caplog, kinds):
    # Jobs with a limit wait for a lease after a loss.
    limited, worker = declare_task(concurrency=1), HandWorker(lease=0.05)
    dead = dead_letter(echo)
    first, second = limited.using(group="a").enqueue_many([(), ()])
    [running] = worker.claim(2)
    later = limited.using(group="b", at=hour(3)).enqueue()
    ready, cancelled = echo.enqueue_many([(), ()])
    cancelled.cancel()
    dependent = echo.using(after=ready).enqueue()
    paid = timer("paid")
    unpaid = echo.using(at=hour(2), expires=hour(4), about=Pause(pk="order")).enqueue()
    store_events()
    assert damage() == []

    evict(*kinds)

    stream = EventStream(get_server(), "default")
    store_pending(stream)
    assert stream.condition != "unchanged"
    assert damage()
    assert echo.by_key("paid").cancel() == "pending"
    recover()
    assert "Redis has lost keys of the queue default" in caplog.text
    assert (damage(), indexes.mismatches(redis.client), rows()) == ([], [], 0)
    assert (timers(), paid.state) == ({unpaid.id: hour(2), later.id: hour(3)}, "cancelled")
    assert listed("dead") == [dead]
    worker.succeed(running)

    def run_all():
        worker.run_all(), do_chores()
        return {job.state for job in (first, second, ready, dependent)} == {"succeeded"}

    wait_for(run_all)
    assert (depths(), damage()) == ({"scheduled": 2, "dead": 1}, [])


@pytest.mark.parametrize(
    "kinds",
    [
        *("delivered:*", "delivered:* deliveries", "events", "jobs", "events jobs", "events meta"),
        *("delivered:* deliveries events", "deliveries events jobs keys meta"),
    ],
)
def test_operations_that_no_worker_has_recorded_keep_their_effect(redis, evict, kinds):
    timer("cancelled"), timer("replaced")
    store_events()
    echo.by_key("cancelled").cancel(), echo.by_key("again").cancel()
    replacement, again, moved = timer("replaced", 2), timer("again", 3), timer("moved")
    moved.reschedule(at=hour(9)), moved.reschedule(at=hour(4))
    expected = {replacement.id: hour(2), again.id: hour(3), moved.id: hour(4)}

    evict(*kinds.split())
    relay_all() if not damage() else recover()
    store_events()

    assert (timers(), rows()) == (expected, 0)
    recorded = JobRecord.objects.filter(state="scheduled").values_list("pk", "due_at")
    assert dict(recorded) == expected


def test_an_evicted_receipt_does_not_let_an_earlier_operation_overrule_a_later(redis):
    job = timer(7)
    before = set(redis.client.keys("*:delivered:*"))
    job.reschedule(at=hour(2))
    [receipt] = set(redis.client.keys("*:delivered:*")) - before
    job.reschedule(at=hour(3))

    redis.client.delete(receipt)
    relay_all()

    assert timers() == {job.id: hour(3)}


def test_the_list_of_deliveries_keeps_a_stored_one_for_as_long_as_its_receipt(redis):
    listing = BASE + "deliveries"
    timer(7), store_events()
    [(name, until), _seal] = redis.client.zrange(listing, 0, -1, withscores=True)
    assert until == pytest.approx(
        redis.client.pexpiretime(f"{BASE}delivered:{name.decode()}"), abs=1000
    )

    redis.client.zadd(listing, {name: 0})
    timer(8), store_events()

    assert redis.client.zscore(listing, name) is None


def test_a_claim_that_meets_an_evicted_job_leaves_its_record_alone(evict):
    job = echo.enqueue("payload")
    store_events()
    evict("jobs")

    assert drain(HandWorker()) == []
    recover()

    assert (ids(drain(HandWorker())), depths()) == ([job.id], {"running": 1})


def test_jobs_without_records_survive_the_loss_of_their_lane_in_order(configure, evict):
    configure(AUDIT="off")
    store_events(), damage()
    jobs = echo.enqueue_many([()] * 300)
    evict("ready:0", "lanes")
    assert damage()
    assert rebuild(get_server(), "default").stage is Stage.BEGAN
    rebuild(get_server(), "default")
    jobs += echo.enqueue_many([()] * 3)

    recover()

    assert (ids(drain(HandWorker())), damage()) == (ids(jobs), [])


def test_without_an_outbox_a_cancel_that_would_miss_its_job_is_refused(configure, evict):
    configure(OUTBOX=False)
    timer(7), store_events(), damage()
    evict("keys")

    with pytest.raises(BrokerUnavailable, match="has lost keys"):
        echo.by_key(7).cancel()
    recover()

    assert echo.by_key(7).cancel() == "applied"


def test_the_command_repairs_a_queue_too_and_says_so(evict, redis):
    job = timer(7)
    store_events()
    evict("scheduled:0")

    assert "default: would restore its indexes." in delayq("restore", "--dry-run")
    assert not redis.client.hexists(BASE + "meta", "damaged")
    assert "default: restored its indexes." in delayq("restore")
    assert timers() == {job.id: hour(1)}


def test_an_evicted_meta_hides_no_loss_of_the_last_writes(evict, redis):
    cancelled, moved, untouched = timer(1), timer(2), timer(3)
    store_events()
    go_back = redis.snapshot()
    cancelled.cancel(), moved.reschedule(at=hour(2)), store_events()
    go_back()
    evict("meta")

    recover()

    assert timers() == {moved.id: hour(2), untouched.id: hour(1)}


@pytest.mark.parametrize("is_first_recorded", [True, False])
@pytest.mark.parametrize("are_rows_sent_again", [True, False])
@pytest.mark.parametrize("rows_between", [0, 120])
def test_a_replacement_outlives_evicted_events_and_then_a_flush(
    evict, redis, is_first_recorded, are_rows_sent_again, rows_between
):
    timer(7)
    if is_first_recorded:
        store_events()
    with transaction.atomic():
        for _ in range(rows_between):
            timer(7)
    successor = timer(7, 2)
    evict("events")
    assert damage()
    repair.repair(EventStream(get_server(), "default"), lambda: None)
    if are_rows_sent_again:
        relay_all()
    store_events()
    redis.flush()

    recover()

    assert timers() == {successor.id: hour(2)}


def test_of_two_records_with_one_key_the_later_job_is_restored(redis):
    replaced, successor = timer(7), timer(7, 2)
    store_events()
    # As if the event that ended it had been evicted.
    stale = JobRecord.objects.filter(pk=successor.id).values("state", "version", "payload").get()
    JobRecord.objects.filter(pk=replaced.id).update(**stale, superseded_by="")
    redis.flush()

    recover()

    assert timers() == {successor.id: hour(2)}


def test_the_names_of_old_deliveries_go_even_if_no_event_follows(redis):
    timer(7)
    store_events()
    [name, seal] = redis.client.zrange(BASE + "deliveries", 0, -1)
    redis.client.zadd(BASE + "deliveries", {name: 0})

    store_events()

    assert redis.client.zrange(BASE + "deliveries", 0, -1) == [seal]


def test_a_pause_comes_back(evict):
    timer(7), store_events(), get_queue().pause()
    evict("meta")

    recover()

    assert get_queue().stats().paused


@pytest.mark.parametrize("kind", ["results", "met:*"])
def test_a_dependent_gets_a_result_that_was_evicted(evict, kind):
    first, worker = echo.enqueue(), HandWorker()
    echo.using(after=first).enqueue()
    do_chores(), worker.succeed(*worker.claim(), 42), do_chores(), store_events()

    evict(kind, "finished:*")

    assert prerequisites.outcomes(*worker.claim()) == [(first.id, b"=42")]


@pytest.mark.parametrize("kind", ["results", "readers"])
def test_an_evicted_result_that_has_no_record_is_not_taken_for_none(configure, evict, kind):
    configure(AUDIT="off")
    first, worker = echo.enqueue(), HandWorker()
    echo.using(after=first).enqueue_many([(), ()])
    do_chores(), worker.succeed(*worker.claim(), 42), do_chores()

    evict(kind, "finished:*")
    worker.succeed(*worker.claim())

    with pytest.raises(JobNotFound, match="lost the result"):
        prerequisites.outcomes(*worker.claim())


def test_the_first_release_stores_nothing_for_a_result_of_none(configure, redis, evict):
    configure(AUDIT="off")
    first, worker = echo.enqueue(), HandWorker()
    echo.using(after=first).enqueue()
    do_chores(), worker.succeed(*worker.claim()), do_chores()

    evict("finished:*")
    redis.client.hdel(BASE + "results", first.id)

    assert prerequisites.outcomes(*worker.claim()) == [(first.id, b"")]


def test_a_dependent_that_commits_after_its_prerequisites_end_was_evicted_runs(evict):
    first, worker = echo.enqueue(), HandWorker()
    with transaction.atomic():
        dependent = echo.using(after=first).enqueue()
        worker.succeed(*worker.claim())
        evict("end:*", "awaited:*", "finished:*", "receipt:*")

    do_chores()

    assert ids(worker.claim()) == [dependent.id]


@pytest.mark.parametrize("kinds", [["keys"], ["jobs"], ["events", "deliveries", "delivered:*"]])
def test_a_retry_stays_beside_the_successor_that_its_job_enqueued(evict, kinds):
    first, worker = echo.using(key=7).enqueue(), HandWorker()
    store_events()
    [running] = worker.claim()
    successor = enqueue_from(running, echo.using(key=7, at=hour(1)))
    worker.retry(running)
    if "events" not in kinds:
        store_events()
    evict(*kinds)

    recover()

    assert (first.state, timers()) == ("ready", {successor.id: hour(1)})
    assert (echo.by_key(7).cancel(), depths()) == ("applied", {})


def test_a_job_that_ended_among_evicted_events_gets_its_record(evict, redis):
    done, worker = echo.enqueue("kept"), HandWorker()
    worker.succeed(*worker.claim(), 42)
    cancelled = timer(7)
    cancelled.cancel()
    evict("events")

    recover()

    assert worker.claim() == []
    assert set(JobRecord.objects.values_list("pk", "state", "result")) == {
        (done.id, "succeeded", "42"),
        (cancelled.id, "cancelled", ""),
    }
    assert "kept" in JobRecord.objects.get(pk=done.id).payload


@pytest.mark.parametrize("has_succeeded", [True, False])
def test_a_prerequisite_that_ended_among_evicted_events_is_known_after_a_flush(
    configure, evict, redis, has_succeeded
):
    first, worker = echo.enqueue(), HandWorker()
    dependent = echo.using(after=first).enqueue()
    worker.succeed(*worker.claim()) if has_succeeded else first.cancel()
    evict("events")
    recover()
    redis.flush()

    recover(), do_chores()

    assert dependent.state == ("ready" if has_succeeded else "cancelled")


@pytest.mark.parametrize("kinds", ["events", "events jobs", "events jobs meta"])
def test_a_finished_job_does_not_stand_in_for_the_rest_of_its_batch(evict, kinds):
    (first, *rest), worker = echo.enqueue_many([(), (), ()]), HandWorker()
    worker.succeed(*worker.claim())
    evict(*kinds.split())

    recover()

    assert ids(HandWorker().claim(5)) == ids(rest)
    assert (JobRecord.objects.get(pk=first.id).state, rows()) == ("succeeded", 0)


@pytest.mark.parametrize("kind", ["met:*", "met-copy"])
@pytest.mark.parametrize("is_waiting", [True, False])
def test_a_result_goes_with_its_last_reader_whichever_list_was_evicted(
    evict, redis, kind, is_waiting
):
    (first, second), worker = echo.enqueue_many([(), ()]), HandWorker()
    dependent = echo.using(after=[first, second]).enqueue()
    other = echo.using(after=first, at=hour(1)).enqueue()
    do_chores(), worker.succeed(*worker.claim(), 42), do_chores()
    if not is_waiting:
        worker.succeed(*worker.claim()), do_chores()

    evict(kind.replace("*", dependent.id.partition(".")[2]))
    if is_waiting:
        worker.succeed(*worker.claim())
        # The next link, which would come within the hour.
        redis.client.zadd(BASE + "chores", {f"link {dependent.id.partition('.')[2]}": 0})
        do_chores()
    worker.succeed(*worker.claim())

    assert dependent.state == "succeeded"
    assert set(redis.client.hkeys(BASE + "results")) == {b"#seal", first.id.encode()}
    other.cancel()
    assert redis.client.exists(*(BASE + key for key in ("results", "readers", "met-copy"))) == 0


def test_a_job_that_only_its_sent_row_has_left_is_found(evict):
    first = echo.enqueue()
    evict("events", "jobs")

    assert get_job(first.id).state == "pending"
    dependent = echo.using(after=first).enqueue()

    recover(), HandWorker().run_all(), do_chores()
    assert dependent.state == "ready"


def test_a_sent_row_does_not_make_a_job_that_left_no_trace_pending(configure, scratch_registry):
    configure(AUDIT="off")
    job = declare_task(keep_result=0).using(key=7).enqueue()
    HandWorker().run_all()
    assert rows() == 1
    with pytest.raises(JobNotFound):
        get_job(job.id)


@pytest.mark.parametrize("is_repaired_first", [True, False])
def test_a_job_whose_first_event_was_evicted_keeps_its_arguments(evict, redis, is_repaired_first):
    job, worker = echo.enqueue("kept"), HandWorker()
    [claimed] = worker.claim()
    evict("events")
    worker.settle(Settlement(claimed, EventKind.POSTPONED))
    store_events()
    assert JobRecord.objects.get().payload == ""
    if is_repaired_first:
        recover()

    for _ in range(2):
        redis.flush()
        recover(), relay_all(), store_events()

    assert (job.state, job.info().args) == ("ready", ("kept",))
