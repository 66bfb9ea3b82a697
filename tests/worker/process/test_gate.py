import threading
import time

import pytest

from django_delayq.broker import Claims, Client, get_server
from django_delayq.exceptions import BrokerUnavailable
from django_delayq.worker.process import claim_barrier as module
from django_delayq.worker.process.claim_barrier import ClaimBarrier
from django_delayq.worker.process.queue_poller import QueuePoller
from django_delayq.worker.process.scheduler import Scheduler
from django_delayq.worker.runtime.config import WorkerConfig
from django_delayq.worker.runtime.logs import log_executor
from tests.db.conftest import _no_atomic_task_puts_a_database_in_use, redis
from tests.db.helpers import unsent, with_databases
from tests.project.tasks import echo
from tests.support.claiming import store_events
from tests.support.waiting import wait_for

__all__ = ["_no_atomic_task_puts_a_database_in_use", "redis"]

pytestmark = with_databases

PLAN = WorkerConfig(
    ("default",), processes=1, threads=1, coroutines=1, grace=1, burst=False, verbosity=0
)


class WatchedGate(ClaimBarrier):
    """Counts its looks at the databases, and holds each back while `released` is clear."""

    def __init__(self):
        super().__init__(PLAN, get_server(), wake=lambda: None)
        self.looks = 0
        self.released = threading.Event()
        self.released.set()

    def _catch_up(self, queue):
        self.looks += 1
        self.released.wait(30)
        return super()._catch_up(queue)


@pytest.fixture
def gate():
    gate = WatchedGate()
    yield gate
    gate.released.set()
    wait_for(lambda: not gate._is_working, 30)


def pass_through(gate, queue="default"):
    request = gate.ask(Claims(Client(get_server()), queue, 15))
    wait_for(lambda: gate.is_decided(request), 20)
    # The log line follows the decision, and is written by another thread.
    wait_for(lambda: not gate._is_working, 30)
    log_executor().flush(30)


@pytest.fixture
def feed(gate):
    """It has passed the gate."""
    claims = Claims(Client(get_server(), "cleared"), "default", 15, has_barrier=True)
    feed = QueuePoller(claims, gate, Scheduler("default", PLAN))
    exchange(feed)
    wait_for(lambda: feed.check_barrier() or claims.may_claim)
    return feed


def exchange(feed):
    feed.exchanged(feed.claims.exchange(1), 1, asked=0, now=0)


def relay_for_timer(feed):
    feed.relay(time.monotonic())
    wait_for(lambda: feed.check_barrier() or not feed.is_at_barrier)


def test_a_relay_for_a_timer_does_not_stand_in_for_the_look_after_an_outage(feed, redis):
    with redis.down():
        with pytest.raises(BrokerUnavailable):
            exchange(feed)
        job = echo.enqueue()

    relay_for_timer(feed)
    assert not feed.claims.may_claim

    exchange(feed)
    wait_for(lambda: feed.check_barrier() or feed.claims.may_claim)
    assert job.state == "ready"


def test_a_failed_relay_is_no_stall_once_no_timer_waits_for_it(feed, redis):
    job = echo.using(delay=3600).enqueue()
    with redis.down():
        job.cancel()
        relay_for_timer(feed)
    assert "waits for Redis to take its outbox" in feed.stall_reason

    exchange(feed)

    assert feed.stall_reason == ""


def test_a_relay_for_a_timer_is_a_stall_only_if_it_lasts(feed):
    feed.relay(time.monotonic())
    feed._request.made += 3600
    assert feed.stall_reason == ""

    feed._request.made -= 7200
    assert "waits for its outbox" in feed.stall_reason


def test_a_worker_that_keeps_reconnecting_waits_for_one_more_look_only(gate, redis):
    gate.released.clear()
    claims = Claims(Client(get_server(), "flapping"), "default", 15, has_barrier=True)
    feed = QueuePoller(claims, gate, Scheduler("default", PLAN))
    feed.exchanged(claims.exchange(1), 1, asked=0, now=0)
    wait_for(lambda: gate.looks == 1)

    for _ in range(5):
        redis.client.client_kill_filter(_type="normal", skipme=True)
        feed.exchanged(claims.exchange(1), 1, asked=0, now=0)
    gate.released.set()

    wait_for(lambda: feed.check_barrier() or claims.may_claim)
    assert gate.looks == 2


def test_a_queue_passes_while_another_is_held_at_its_gate(gate, caplog):
    gate.released.clear()
    held = gate.ask(Claims(Client(get_server()), "default", 15))

    pass_through(WatchedGate(), "mail")

    assert (held.passed, caplog.text) == (None, "")


def test_after_a_flush_claims_wait_for_the_outbox_but_not_for_the_records(gate, redis, caplog):
    store_events()
    redis.flush()
    with unsent():
        job = echo.enqueue()

    pass_through(gate)

    assert job.state == "ready"
    assert "without a look at the outbox" not in caplog.text


def test_a_setback_that_nobody_mends_is_waited_for_once(gate, redis, monkeypatch, caplog):
    store_events()
    go_back = redis.snapshot()
    echo.enqueue()
    store_events()
    go_back()
    monkeypatch.setattr(module, "_WAIT_FOR_RECOVERY", 0.2)
    pass_through(gate)
    assert gate.looks > 1

    monkeypatch.setattr(module, "_WAIT_FOR_RECOVERY", 3600)
    pass_through(gate)

    assert caplog.text.count("lost writes are not being put back") == 2
