import threading

import pytest

from django_delayq.broker import Claims, Link, get_server
from django_delayq.worker.feed import Feed
from django_delayq.worker.gate import Gate
from django_delayq.worker.plan import Plan
from tests.outbox.helpers import with_databases
from tests.support.waiting import wait_for

pytestmark = with_databases

PLAN = Plan(("default",), processes=1, threads=1, coroutines=1, grace=1, burst=False, verbosity=0)


class SlowGate(Gate):
    """Counts its looks at the databases, and holds each until it is released."""

    def __init__(self):
        super().__init__(PLAN, get_server(), wake=lambda: None)
        self.looks = 0
        self.released = threading.Event()

    def _catch_up(self, queue):
        self.looks += 1
        self.released.wait(30)
        return super()._catch_up(queue)


@pytest.fixture
def gate():
    gate = SlowGate()
    yield gate
    gate.released.set()
    gate._requests.flush(30)
    gate._requests.close()


def test_a_worker_that_keeps_reconnecting_waits_for_one_more_look_only(gate, redis):
    claims = Claims(Link(get_server(), "flapping"), "default", 15, guarded=True)
    feed = Feed(claims, gate)
    claims.exchange(1)
    feed.exchanged(due=0)
    wait_for(lambda: gate.looks == 1)

    for _ in range(5):
        redis.client.client_kill_filter(_type="normal", skipme=True)
        claims.exchange(1)
        feed.exchanged(due=0)
    gate.released.set()

    wait_for(lambda: feed.look_at_gate() or claims.may_claim)
    assert gate.looks == 2
