"""DELAYQ["WAIT"]."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from django_delayq import BrokerUnavailable
from django_delayq.broker.connection import client, replicas
from django_delayq.models import JobRecord, OutboxRow
from tests.broker.connection.replication import stop_replicating, wait_until_following
from tests.broker.looking import commands_run, depths
from tests.db.helpers import relay_all
from tests.project.tasks import cancel_unpaid, echo
from tests.support.claiming import store_events
from tests.support.proxy import Proxy
from tests.support.servers import HOST
from tests.support.waiting import wait_for
from tests.worker.conftest import primary, replica

__all__ = ["primary", "replica"]

with_databases = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def _one_replica(primary, replica, configure):
    wait_until_following(replica)
    # Writes start to flow only with the replica's first acknowledgement.
    wait_for(lambda: primary.client.set("ready", 1) and primary.client.wait(1, 100))
    configure(WAIT=1)


@pytest.fixture
def patient(monkeypatch):
    """For tests in which the replica is well, on a machine that may be busy."""
    monkeypatch.setattr(replicas, "_WAIT_MILLIS", 4000)


def test_each_direct_write_is_on_the_replica_when_its_call_returns(
    primary, replica, configure, patient
):
    configure(OUTBOX=False)
    primary.client.config_resetstat()

    job = cancel_unpaid.enqueue(1)
    assert replica.client.hlen("delayq:{orders}:jobs") == 1
    job.reschedule(delay=5)
    job.cancel()
    assert replica.client.hlen("delayq:{orders}:jobs") == 0
    assert commands_run(primary.client)["wait"] == 3


def test_without_an_outbox_a_missing_replica_is_an_error_that_says_what_became_of_the_write(
    primary, configure, monkeypatch
):
    configure(OUTBOX=False)
    monkeypatch.setattr(replicas, "_SHORT_FOR", 3600)
    stop_replicating(primary)

    with pytest.raises(BrokerUnavailable, match="The primary has it"):
        echo.using(key=1).enqueue()
    with pytest.raises(BrokerUnavailable, match="this one was not sent"):
        echo.enqueue()
    assert depths() == {"ready": 1}
    # A cancel is better made on the primary alone than not at all.
    with pytest.raises(BrokerUnavailable, match="The primary has it"):
        echo.by_key(1).cancel()
    assert depths() == {}


@with_databases
@pytest.mark.parametrize("fails_over", [False, True])
@pytest.mark.parametrize("wait", [0, 1])
def test_a_job_that_the_replica_missed_survives_a_failover_only_with_it(
    primary, replica, configure, wait, fails_over
):
    with Proxy(primary.port) as proxy:
        configure(URL=proxy.url, WAIT=wait, AUDIT="failures")
        stop_replicating(primary)
        echo.enqueue_many([(1,), (2,)])
        echo.enqueue(3)
        if fails_over:
            replica.client.replicaof("no", "one")
            proxy.switch_to(replica.port)

        relay_all()

        assert depths() == ({} if fails_over and not wait else {"ready": 3})


def test_a_write_that_is_resent_on_a_new_connection_is_still_awaited(primary, replica, configure):
    with Proxy(primary.port) as proxy:
        configure(URL=proxy.url, OUTBOX=False)
        depths()
        # It stays connected, and has all that a connection which wrote nothing would wait for.
        replica.process.send_signal(signal.SIGSTOP)
        drop = proxy.drop_reply(lambda request: b"resent" in request)

        with pytest.raises(BrokerUnavailable, match="The primary has it"):
            echo.enqueue("resent")

        assert (drop.happened, depths()) == (True, {"ready": 1})


@with_databases
@pytest.mark.parametrize("audit", ["all", "failures", "off"])
def test_a_row_stays_until_the_replica_has_its_effect_or_a_record_takes_its_place(
    primary, configure, patient, monkeypatch, audit
):
    configure(AUDIT=audit)
    echo.using(key=1).enqueue()
    primary.client.config_resetstat()
    store_events()
    assert (commands_run(primary.client)["wait"], OutboxRow.objects.count()) == (1, 0)

    monkeypatch.setattr(replicas, "_WAIT_MILLIS", 10)
    stop_replicating(primary)
    job = echo.using(key=2).enqueue()
    with suppress(BrokerUnavailable):
        store_events()

    is_recorded = JobRecord.objects.filter(pk=job.id).exists()
    assert (is_recorded, OutboxRow.objects.count()) == ((True, 0) if audit == "all" else (False, 1))


@with_databases
def test_a_primary_that_is_demoted_during_the_wait_fails_no_call(
    primary, replica, configure, monkeypatch
):
    configure(AUDIT="failures")
    monkeypatch.setattr(client, "_FAIL_FAST_SECONDS", 60)
    monkeypatch.setattr(replicas, "_WAIT_MILLIS", 4000)
    stop_replicating(primary)

    def demote():
        wait_for(lambda: primary.client.info("clients")["blocked_clients"])
        primary.client.replicaof(HOST, replica.port)

    with ThreadPoolExecutor(1) as pool:
        demotion = pool.submit(demote)
        echo.enqueue()
        demotion.result()

    assert OutboxRow.objects.count() == 1
