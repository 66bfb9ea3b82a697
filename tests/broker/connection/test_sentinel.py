import signal
from types import SimpleNamespace

import pytest
from django.core.checks import run_checks

from django_delayq import BrokerError, BrokerUnavailable
from django_delayq.broker import EventStream, Position, get_server
from django_delayq.broker.connection import sentinel
from django_delayq.exceptions import AccessDenied
from tests.broker.connection.load import Load
from tests.broker.connection.replication import (
    SERVICE,
    SentinelServer,
    Watched,
    sentinel_cache,
    stop_replicating,
)
from tests.broker.looking import depths
from tests.project.tasks import echo
from tests.support.servers import HOST, RedisServer, free_port

pytestmark = pytest.mark.slow

with_databases = pytest.mark.django_db(transaction=True)


@pytest.fixture
def watcher(redis_server):
    # With this quorum, it never fails the shared server over.
    with SentinelServer(redis_server, 2) as server:
        yield server


def crash(watched):
    watched.primary.kill()
    watched.wait_for_failover()


@with_databases
@pytest.mark.parametrize("fail_over", [crash, Watched.order_failover], ids=["crash", "by order"])
def test_a_failover_under_load_that_loses_writes_loses_no_committed_job(
    use_cache, manage, journal, fail_over
):
    with Watched(3) as watched:
        settings = use_cache(sentinel_cache(watched.sentinels), LEASE=3)
        workers = [manage("runqueue", **settings) for _ in range(2)]

        with Load(journal) as load:
            load.wait_until_served()
            stop_replicating(watched.primary)
            load.wait_for_checkouts(20)
            load.wait_until_served()
            # After an order, the old primary goes on taking writes from whoever does not ask.
            fail_over(watched)
            load.wait_until_served()

        load.judge()
        assert any("lost its last writes" in worker.output for worker in workers)


def test_the_primary_and_the_sentinels_each_have_their_own_password(use_cache):
    secured = (f"sentinel auth-pass {SERVICE} first", "requirepass second")
    with (
        RedisServer("--requirepass", "first") as primary,
        SentinelServer(primary, 1, *secured) as watcher,
    ):
        cache = sentinel_cache([watcher], f"redis://{SERVICE}/2", PASSWORD="first")
        use_cache(cache, OUTBOX=False)
        with pytest.raises(AccessDenied, match="Asking its Sentinels failed"):
            echo.enqueue()

        cache["OPTIONS"]["SENTINEL_KWARGS"] = {"password": "second"}
        use_cache(cache, OUTBOX=False)
        assert echo.enqueue().state == "ready"


def test_a_sentinel_that_hangs_is_passed_over(use_cache, redis_server, watcher):
    with SentinelServer(redis_server, 2) as hanging:
        hanging.process.send_signal(signal.SIGSTOP)
        use_cache(sentinel_cache([hanging, watcher]), OUTBOX=False)

        assert echo.enqueue().state == "ready"


def test_without_its_sentinels_a_process_keeps_the_primary_it_knows(
    use_cache, watcher, monkeypatch
):
    monkeypatch.setattr(sentinel, "_TRUSTED_FOR", 0)
    use_cache(sentinel_cache([watcher]), OUTBOX=False)
    echo.enqueue()

    watcher.kill()
    echo.enqueue()
    assert depths() == {"ready": 2}

    use_cache(sentinel_cache([watcher]), OUTBOX=False)
    with pytest.raises(BrokerUnavailable, match=f"Asking its Sentinels failed.*{watcher.port}"):
        echo.enqueue()


def test_a_service_that_no_sentinel_watches_is_named(use_cache, watcher):
    use_cache(sentinel_cache([watcher], "redis://typo/0"), OUTBOX=False)

    with pytest.raises(BrokerError, match="No Sentinel watches a primary called 'typo'"):
        echo.enqueue()

    # One that is out of reach may know better.
    absent = SimpleNamespace(port=free_port())
    use_cache(sentinel_cache([watcher, absent], "redis://typo/0"), OUTBOX=False)
    with pytest.raises(BrokerUnavailable):
        echo.enqueue()


def test_events_are_never_read_from_a_primary_that_has_been_replaced(
    use_cache, watcher, monkeypatch
):
    monkeypatch.setattr(sentinel, "_TRUSTED_FOR", 3600)
    use_cache(sentinel_cache([watcher]), OUTBOX=False)
    echo.enqueue()

    with RedisServer() as successor:
        watcher.client.sentinel_remove(SERVICE)
        watcher.client.sentinel_monitor(SERVICE, HOST, successor.port, 2)

        EventStream(get_server(), "default").next_batch(Position())
        assert successor.client.keys() == [b"delayq:{default}:meta"]


@pytest.mark.parametrize(
    ("missing", "complaint"),
    [("CONNECTION_FACTORY", "SentinelConnectionFactory"), ("SENTINELS", "SENTINELS must be")],
)
def test_half_of_the_settings_is_a_check_error(use_cache, watcher, missing, complaint):
    cache = sentinel_cache([watcher])
    del cache["OPTIONS"][missing]
    use_cache(cache)

    [error] = run_checks(tags=["delayq"])
    assert (error.id, complaint in error.msg) == ("delayq.E001", True)
