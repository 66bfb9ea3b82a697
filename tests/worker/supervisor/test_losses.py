import pytest
from django.db import transaction

from django_delayq import get_queue
from tests.db.helpers import Mishaps
from tests.project.tasks import echo, mark
from tests.project.troubles import open_gate, wait_at_gate
from tests.support.claiming import store_events
from tests.support.proxy import Proxy
from tests.support.servers import HOST
from tests.support.waiting import wait_for
from tests.worker.helpers import (
    wait_for_entries,
    wait_for_record,
    wait_until_drained,
    wait_until_replicated,
    wait_until_serving,
)

ALL_LOST = "Redis has lost all its data for the queue default."
LAST_WRITES_LOST = "Redis has lost its last writes to the queue default"


@pytest.fixture
def idle_worker(manage, configure):
    def start(**keys):
        # An idle worker meets Redis only to renew its lease.
        configure(LEASE=2, **keys)
        worker = manage("runqueue", "--queues", "default")
        wait_until_serving()
        return worker

    return start


@pytest.fixture
def flushed_backlog(redis_server):
    mark.enqueue_many((n,) for n in range(3))
    store_events()
    redis_server.client.flushall()


def set_recorded_timer():
    timer = mark.using(key="key", delay=3600).enqueue("timer")
    wait_for_record(timer, "scheduled")
    return timer


def restore(manage):
    command = manage("delayq", "restore")
    assert command.wait() == 0
    return command.output


@pytest.mark.quick
def test_with_auto_restore_off_a_worker_announces_a_flush_and_waits_for_the_command(
    idle_worker, manage, redis_server, journal
):
    worker = idle_worker(AUTO_RESTORE=False)
    timer = set_recorded_timer()
    due = timer.due_at

    redis_server.client.flushall()

    worker.wait_for_output("will not run until you run `manage.py delayq restore`")
    assert any("CRITICAL" in line and ALL_LOST in line for line in worker.output.splitlines())
    wait_for_record(echo.enqueue(), "succeeded")
    assert get_queue().stats().scheduled == 0
    assert "restored 1 unfinished job" in restore(manage)
    assert (mark.by_key("key").info().id, timer.due_at) == (timer.id, due)
    assert timer.reschedule(delay=0) == "applied"
    wait_for_record(timer, "succeeded")
    assert journal.labels() == ["timer"]


def test_an_idle_worker_notices_lost_writes_although_no_connection_broke(idle_worker, redis_server):
    idle_worker()
    wait_until_drained()
    wait_for(lambda: not redis_server.client.xlen("delayq:{default}:events"))
    go_back = Mishaps(redis_server.client).snapshot()
    timer = set_recorded_timer()
    wait_for(lambda: not redis_server.client.xlen("delayq:{default}:events"))

    go_back()

    assert wait_for(mark.by_key("key").info).id == timer.id


def test_a_failover_that_broke_no_connection_does_not_undo_a_cancel(
    manage, own_redis, configure, journal
):
    server = own_redis()
    # So long that no renewal gives the failover away.
    configure(LEASE=300)
    manage("runqueue", "--queues", "default")
    wait_until_serving()
    paid, unpaid = (mark.using(key=key, delay=5).enqueue(key) for key in ("paid", "unpaid"))
    wait_for(lambda: not server.client.xlen("delayq:{default}:events"))
    go_back = Mishaps(server.client).snapshot()
    assert paid.cancel() == "applied"
    wait_for(lambda: not server.client.xlen("delayq:{default}:events"))

    go_back()
    server.client.pipeline(False).replicaof(HOST, str(server.port)).replicaof("no", "one").execute()

    unpaid.result(30)
    wait_until_drained()
    assert (journal.labels(), paid.state) == (["unpaid"], "cancelled")


def test_jobs_that_are_restored_beside_a_worker_run_once(
    manage, configure, flushed_backlog, journal
):
    configure(AUTO_RESTORE=False)
    manage("runqueue", "--queues", "default").wait_for_output(ALL_LOST)

    assert "restored 3 unfinished jobs" in restore(manage)

    wait_for_entries(journal, "ran", 3)
    assert "Nothing to restore" in restore(manage)
    wait_until_drained()
    assert sorted(journal.labels()) == [0, 1, 2]


def test_timers_and_a_pause_come_back_unasked(idle_worker, redis_server, journal):
    worker = idle_worker()
    timer = set_recorded_timer()
    due = timer.due_at
    get_queue().pause()
    wait_for_record(mark.enqueue("held back"), "ready")

    redis_server.client.flushall()

    mark.enqueue("held back too")
    wait_for(lambda: (stats := get_queue().stats()).scheduled + stats.ready == 3, 30)
    assert (get_queue().stats().paused, journal.labels()) == (True, [])
    assert (mark.by_key("key").info().id, timer.due_at) == (timer.id, due)
    assert ALL_LOST in worker.output


def test_a_burst_runs_the_lost_jobs(burst, flushed_backlog, journal):
    worker = burst("--queues", "default")

    assert sorted(journal.labels()) == [0, 1, 2]
    assert ALL_LOST in worker.output


@pytest.mark.parametrize("outbox", [True, False])
def test_a_flush_is_announced_without_records_too(idle_worker, redis_server, outbox):
    worker = idle_worker(AUDIT="off", OUTBOX=outbox)

    redis_server.client.flushall()

    worker.wait_for_output(ALL_LOST)
    assert 'AUDIT="off"' in worker.output
    wait_until_serving()


def set_due_timers():
    return [mark.using(key=key).enqueue(key) for key in ("cancelled", "moved", "control")]


def write_behind_the_replicas_back(primary, replica):
    wait_until_replicated(primary, replica)
    replica.client.replicaof("no", "one")
    assert mark.by_key("cancelled").cancel() == "applied"
    assert mark.by_key("moved").reschedule(delay=3600) == "applied"
    with transaction.atomic():
        return mark.enqueue("enqueued")


def assert_reconciled(timers, worker, journal, recorded):
    assert sorted(filter(None, journal.labels())) == ["control", "enqueued"]
    assert [timer.state for timer in timers] == ["cancelled", "scheduled", "succeeded"]
    assert (LAST_WRITES_LOST in worker.output) == recorded


@pytest.mark.parametrize("recorded", [True, False], ids=["in the records", "in the outbox"])
def test_writes_that_a_failover_lost_are_back_before_a_worker_claims(
    manage, configure, primary, replica, journal, recorded
):
    # With its one thread taken, the worker leaves the due timers alone until the failover.
    wait_at_gate.enqueue("gate")
    with Proxy(primary.port) as proxy:
        configure(URL=proxy.url)
        worker = manage("runqueue", "--queues", "default", "--threads", "1")
        configure(URL=primary.url)
        wait_for_entries(journal, "began", 1)
        timers = set_due_timers()
        wait_for_record(timers[-1], "ready")
        if not recorded:
            proxy.black_hole()
        job = write_behind_the_replicas_back(primary, replica)
        if recorded:
            wait_for_record(job, "ready")
            proxy.black_hole()
        primary.kill()
        open_gate("gate")
        wait_for_entries(journal, "ran", 1)

        proxy.switch_to(replica.port)
        proxy.heal()

        configure(URL=replica.url)
        wait_for_record(job, "succeeded")
        wait_until_drained()
        assert_reconciled(timers, worker, journal, recorded)


@pytest.mark.parametrize("recorded", [True, False], ids=["in the records", "in the outbox"])
def test_writes_that_a_failover_lost_are_back_before_a_later_burst_claims(
    burst, configure, primary, replica, journal, recorded
):
    timers = set_due_timers()
    store_events()
    write_behind_the_replicas_back(primary, replica)
    if recorded:
        store_events()
    configure(URL=replica.url)

    worker = burst("--queues", "default")

    assert_reconciled(timers, worker, journal, recorded)
