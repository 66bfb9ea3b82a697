"""A write whose reply is lost is sent again, and must take effect once."""

import pytest
import redis

from django_delayq import BrokerUnavailable, get_queue
from django_delayq.broker import Client, get_server
from django_delayq.broker.connection import client
from django_delayq.worker.execution import outcomes
from tests.broker.looking import BASE, depths, ids
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, dead_letter

pytestmark = pytest.mark.usefixtures("client")


@pytest.fixture
def lose_reply(monkeypatch):
    """Lets the next run of a script take effect, calls `meanwhile`, and then fails its reply."""
    send = Client._send

    def lose(name, error=redis.ConnectionError, meanwhile=lambda: None):
        def send_and_lose(self, arguments):
            reply = send(self, arguments)
            if arguments[1] not in client.script(name):
                return reply
            monkeypatch.setattr(Client, "_send", send)
            self.close()
            meanwhile()
            raise error

        # Only a connection that was open before gets a second try.
        get_queue().stats()
        monkeypatch.setattr(Client, "_send", send_and_lose)

    yield lose
    assert Client._send is send, "no reply was lost"


@pytest.mark.parametrize(("name", "key"), [("enqueue_plain", None), ("enqueue", 7)])
def test_a_resent_enqueue_adds_nothing_even_if_its_job_has_finished(worker, lose_reply, name, key):
    lose_reply(name, meanwhile=lambda: worker.succeed(*worker.claim()))

    job = (echo.using(key=key) if key else echo).enqueue()

    assert (job.state, job.attempts, depths()) == ("succeeded", 1, {})


def test_a_resent_cancel_keeps_its_answer_and_spares_the_keys_next_job(lose_reply):
    keyed = echo.using(key=7)
    keyed.enqueue()
    lose_reply("cancel", meanwhile=keyed.enqueue)

    assert echo.by_key(7).cancel() == "applied"
    assert echo.by_key(7).state == "ready"


def test_a_resent_reschedule_does_not_move_the_job_twice(clock, lose_reply):
    job = echo.enqueue()
    lose_reply("reschedule", meanwhile=lambda: clock.advance(10))

    assert job.reschedule(delay=10) == "applied"
    assert job.state == "ready"


@pytest.mark.parametrize("operation", ["replay", "discard"])
def test_a_resent_operation_on_dead_letters_keeps_its_count(lose_reply, operation):
    dead_letter(echo)
    lose_reply(operation)

    assert getattr(get_queue(), operation)() == 1


def test_a_write_that_arrives_after_its_senders_next_one_is_dropped():
    sender = Client(get_server())
    job = echo.enqueue()
    token = job.id.rpartition(".")[2]

    sender.run("reschedule", "default", 2, token, "+60000")
    sender.run("cancel", "default", 1, token, "")

    assert job.state == "scheduled"


@pytest.mark.parametrize("error", [redis.ConnectionError, redis.TimeoutError])
def test_a_lost_exchange_settles_once_and_loses_no_claim(worker, lose_reply, error):
    _, held, unseen = echo.enqueue_many([()] * 3)
    first, _ = worker.claim(2)
    worker.claims.settle(outcomes.succeeded(first, None))
    lose_reply("exchange", error)

    settled, claimed = [], []
    for _ in range(4):
        try:
            exchanged = worker.claims.exchange(5)
        except BrokerUnavailable:
            continue
        settled += [state for _, state in exchanged.settled]
        claimed += exchanged.jobs

    assert (settled, ids(claimed)) == (["succeeded"], [unseen.id])
    assert (held.attempts, unseen.attempts, depths()) == (1, 1, {"running": 2})
    assert not worker.claims.needs_exchange


def test_receipts_do_not_pile_up(client):
    echo.enqueue(), echo.enqueue()
    worker = HandWorker()
    worker.claim(1), worker.claim(1)

    receipts = list(client.scan_iter(BASE + "receipt:*"))
    assert len(receipts) == 2
    assert all(client.ttl(receipt) > 0 for receipt in receipts)
