import threading
import time
from unittest.mock import patch

import pytest

from django_delayq.broker import STALL_SECONDS, Claims, Clearance, Link, get_server
from django_delayq.worker import gate as module
from django_delayq.worker.feed import Feed
from django_delayq.worker.gate import Gate
from django_delayq.worker.logs import log_backlog
from django_delayq.worker.plan import Plan
from django_delayq.worker.timetable import Timetable
from tests.outbox.helpers import unsent, with_databases
from tests.project.tasks import echo
from tests.support.claiming import store_events
from tests.support.waiting import wait_for

pytestmark = with_databases

PLAN = Plan(("default",), processes=1, threads=1, coroutines=1, grace=1, burst=False, verbosity=0)


class WatchedGate(Gate):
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
    gate._requests.flush(30)
    gate._requests.close()


def pass_through(gate):
    request = gate.ask("default", Clearance(0, "", 0))
    wait_for(lambda: request.passed, 20)
    # The warning follows the decision, and is logged by another thread.
    gate._requests.flush(30)
    log_backlog().flush(30)


def test_a_worker_that_keeps_reconnecting_waits_for_one_more_look_only(gate, redis):
    gate.released.clear()
    claims = Claims(Link(get_server(), "flapping"), "default", 15, guarded=True)
    feed = Feed(claims, gate, Timetable("default", PLAN))
    feed.exchanged(claims.exchange(1), 1, asked=0, now=0)
    wait_for(lambda: gate.looks == 1)

    for _ in range(5):
        redis.client.client_kill_filter(_type="normal", skipme=True)
        feed.exchanged(claims.exchange(1), 1, asked=0, now=0)
    gate.released.set()

    wait_for(lambda: feed.look_at_gate() or claims.may_claim)
    assert gate.looks == 2


def test_a_look_that_redis_held_up_is_repeated_for_the_cancels_made_meanwhile(gate):
    job = echo.using(key=7).enqueue()
    store_events()
    server, scripts = get_server(), []
    run = server.run

    def freeze_after_the_outbox_is_read(name, *arguments):
        scripts.append(name)
        if name == "lineage" and scripts.count(name) == 2:
            with unsent():
                job.cancel()
            time.sleep(STALL_SECONDS + 0.05)
        return run(name, *arguments)

    with patch.object(server, "run", freeze_after_the_outbox_is_read):
        pass_through(gate)

    assert job.state == "cancelled"


def test_after_a_flush_claims_wait_for_the_outbox_but_not_for_the_records(gate, redis, caplog):
    store_events()
    redis.flush()
    with unsent():
        job = echo.enqueue()

    pass_through(gate)

    assert (job.state, caplog.text) == ("ready", "")


def test_a_setback_that_nobody_mends_is_waited_for_once(gate, redis, monkeypatch, caplog):
    store_events()
    go_back = redis.snapshot()
    echo.enqueue()
    store_events()
    go_back()
    monkeypatch.setattr(module, "_WAIT_FOR_MENDING", 0.2)
    pass_through(gate)
    assert gate.looks > 1

    monkeypatch.setattr(module, "_WAIT_FOR_MENDING", 3600)
    pass_through(gate)

    assert caplog.text.count("lost writes are not being put back") == 2
