import time

import pytest

from tests.broker.looking import BASE
from tests.project.tasks import echo
from tests.project.troubles import open_gate, wait_at_gate
from tests.support.claiming import HandWorker
from tests.support.proxy import Proxy
from tests.support.servers import HOST
from tests.support.waiting import wait_for
from tests.worker.helpers import (
    wait_for_entries,
    wait_for_record,
    wait_until_replicated,
    wait_until_serving,
)

LEASE = 2


@pytest.fixture
def proxy(primary, configure):
    with Proxy(primary.port) as proxy:
        configure(URL=f"{proxy.url}?socket_timeout=1", LEASE=LEASE)
        yield proxy


def wait_until_all_leases_have_run_out(server):
    wait_for(lambda: not server.client.zcount(BASE + "leases", time.time() * 1000, "+inf"))


def restart_three_times(primary, replica, proxy):
    for _ in range(3):
        primary.stop()
        primary.start()
        # Each restart is to hit workers that have only just come back.
        wait_for(lambda: len(primary.client.client_list(_type="pubsub")) >= 2)


def black_hole(primary, replica, proxy):
    proxy.black_hole()
    wait_until_all_leases_have_run_out(primary)
    proxy.heal()


def demote_and_promote(primary, replica, proxy):
    # Its new primary never answers, so it keeps its data.
    with Proxy(replica.port) as silent:
        silent.black_hole()
        primary.client.replicaof(HOST, silent.port)
        wait_until_all_leases_have_run_out(primary)
        primary.client.replicaof("no", "one")


def fail_over(primary, replica, proxy):
    wait_until_replicated(primary, replica)
    primary.kill()
    wait_until_all_leases_have_run_out(replica)
    replica.client.replicaof("no", "one")
    proxy.switch_to(replica.port)


@pytest.mark.parametrize("fault", [restart_three_times, black_hole, demote_and_promote, fail_over])
def test_workers_resume_after_a_fault_and_keep_their_jobs(
    manage, primary, replica, proxy, journal, fault
):
    jobs = [wait_at_gate.enqueue("gate", n) for n in range(2)]
    for _ in jobs:
        manage("runqueue", "--threads", "1", "--queues", "default")
    wait_for_entries(journal, "began", 2)

    fault(primary, replica, proxy)

    server = replica if fault is fail_over else primary
    over = time.time() * 1000
    # Once both have renewed, each has had its chance to reap the other.
    wait_for(lambda: server.client.zcount(BASE + "leases", over + LEASE * 1000, "+inf") == 2)
    open_gate("gate")
    assert [wait_for_record(job, "succeeded").attempts for job in jobs] == [1, 1]
    assert sorted(journal.labels()) == [0, 1]
    wait_until_serving()


@pytest.mark.parametrize("reaper", ["a worker that saw no outage", "a new burst"])
def test_a_lease_that_looks_expired_after_a_promotion_is_reaped_only_a_lease_later(
    manage, primary, replica, proxy, reaper
):
    job = echo.enqueue()
    owner = HandWorker(lease=3600)
    owner.claim()
    if reaper != "a new burst":
        manage("runqueue")
        wait_until_serving()
    wait_until_replicated(primary, replica)
    # A young server is spared anyway, as one that has restarted.
    wait_for(lambda: replica.client.info("server")["uptime_in_seconds"] > LEASE)

    promoted = time.time()
    replica.client.replicaof("no", "one")
    # As if the replica had missed the last renewals.
    replica.client.zadd(BASE + "leases", {owner.owner: 0})
    proxy.switch_to(replica.port)
    if reaper == "a new burst":
        manage("runqueue", "--burst").wait_for_output("django-delayq")
    met = time.time()

    lost = wait_for_record(job, "succeeded").events.get(kind="lost")
    assert lost.at.timestamp() >= promoted + LEASE
    # On a busy machine, starting a burst can take a lease by itself.
    assert lost.at.timestamp() >= met + LEASE / 2


def test_a_restart_that_a_worker_did_not_notice_spares_leases_too(
    manage, own_redis, configure, primary, proxy
):
    configure(LEASE=3)
    manage("runqueue")
    wait_until_serving()
    # The worker has met this one while it was young, and that reprieve must be over.
    wait_for(lambda: primary.client.info("server")["uptime_in_seconds"] > 3)
    # With a second server, the first one's place is taken with no moment of silence.
    restarted = time.time()
    young = own_redis()
    job = echo.enqueue()
    HandWorker(lease=0.001).claim()

    proxy.switch_to(young.port)

    lost = wait_for_record(job, "succeeded").events.get(kind="lost")
    # Redis counts its uptime in whole seconds.
    assert lost.at.timestamp() >= restarted + 2
