import signal

import pytest

from django_delayq import BrokerUnavailable, get_queue
from tests.broker.looking import depths, drain, ids, listed
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, dead_letter

pytestmark = [pytest.mark.real_redis, pytest.mark.usefixtures("client")]


def test_a_full_redis_refuses_new_jobs_and_still_drains(own_redis):
    server = own_redis()
    dead = dead_letter(echo)
    first, cancelled, moved = echo.enqueue(), echo.enqueue(), echo.using(delay=60).enqueue()
    server.client.config_set("maxmemory", 1)
    server.client.script_flush()

    with pytest.raises(BrokerUnavailable, match=r"is full\. Raise its maxmemory"):
        echo.enqueue()

    assert (cancelled.cancel(), moved.reschedule(delay=0), dead.discard()) == ("applied",) * 3
    worker = HandWorker()
    assert listed("ready") == [first, moved]
    assert [worker.succeed(job) for job in drain(worker)] == ["succeeded"] * 2
    assert depths() == {}


def test_every_call_says_where_redis_is_down_and_works_once_it_is_back(own_redis):
    server = own_redis("--appendonly", "yes")
    job = echo.using(key=7).enqueue()
    server.stop()

    for call in (echo.enqueue, job.cancel, job.info, echo.by_key(7).cancel, get_queue().stats):
        with pytest.raises(BrokerUnavailable, match=f"{server.url} cannot be reached"):
            call()

    server.start()
    assert ids(drain(HandWorker())) == [job.id]
    assert job.cancel() == "running"


def test_a_connection_that_redis_closed_while_idle_fails_no_call(client):
    echo.enqueue()
    client.client_kill_filter(_type="normal", skipme=True)

    echo.enqueue()

    assert depths() == {"ready": 2}


def test_a_frozen_redis_is_given_up_on_and_its_late_reply_misleads_nobody(own_redis, configure):
    server = own_redis()
    configure(URL=f"{server.url}?socket_timeout=1")
    job = echo.enqueue()
    server.process.send_signal(signal.SIGSTOP)

    with pytest.raises(BrokerUnavailable, match="may or may not have reached it"):
        echo.enqueue()

    server.process.send_signal(signal.SIGCONT)
    assert job.cancel() == "applied"


def test_a_replica_is_unavailable_until_it_is_promoted(own_redis):
    primary = own_redis()
    replica = own_redis("--replicaof", "127.0.0.1", str(primary.port))

    with pytest.raises(BrokerUnavailable, match="not serving"):
        echo.enqueue()

    replica.client.replicaof("no", "one")
    assert echo.enqueue().state == "ready"
