"""A worker with many queues skips its polls of the empty ones, and yet misses nothing."""

import math
import time
from unittest.mock import Mock

import psutil
import pytest

from django_delayq import get_queue
from django_delayq.broker import MetricsStore, WorkerRegistry, find_damage, get_server
from django_delayq.broker.empty_queues import ALWAYS_POLLED
from django_delayq.broker.metrics import DepthSampler
from django_delayq.worker.runtime.config import WorkerConfig
from django_delayq.worker.supervisor.audit_writer import AuditWriter
from tests.broker.looking import commands_run
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, dead_letter, store_events
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_record

QUEUES = ["default", *(f"queue{number}" for number in range(39))]
LAST = QUEUES[-1]


@pytest.fixture
def client(own_redis, configure, settings):
    server = own_redis()
    modules = [*settings.DELAYQ["IMPORTS"], "tests.project.hurried"]
    configure(LEASE=1, IMPORTS=modules, QUEUES={queue: {} for queue in QUEUES})
    return server.client


@pytest.fixture
def worker(client, manage):
    worker = manage("runqueue", "--queues", ",".join(QUEUES))
    wait_until_skipped(client)
    return worker


def wait_until_skipped(client):
    """Until no script has been run for the last queue over a hurried minute."""

    def is_skipped():
        client.config_set("slowlog-log-slower-than", 0)
        client.config_set("slowlog-max-len", 100_000)
        client.slowlog_reset()
        time.sleep(2.2)
        commands = [entry["command"] for entry in client.slowlog_get(100_000)]
        scripts = b" ".join(each for each in commands if each.startswith(b"EVALSHA"))
        return b"{default}" in scripts and f"{{{LAST}}}".encode() not in scripts

    wait_for(lambda: client.exists(get_server().key(LAST, "workers")), 60)
    wait_for(is_skipped, 60)


def listed():
    return WorkerRegistry(get_server(), LAST).workers()


def test_empty_queues_beyond_the_first_few_cost_next_to_nothing(worker, client):
    def scripts_per_heartbeat():
        client.config_resetstat()
        time.sleep(2)
        return commands_run(client)["evalsha"] / 3

    # A heartbeat, and less than one other poll, for each of the queues that are always polled.
    wait_for(lambda: scripts_per_heartbeat() <= 2 * ALWAYS_POLLED, 30)


def test_the_worker_is_listed_as_alive_only_until_it_dies(worker):
    wait_for(lambda: listed()[0].is_alive)

    worker.kill()

    wait_for(lambda: not listed()[0].is_alive)


def test_a_job_runs_and_is_recorded_although_its_wake_ups_were_lost(worker, client):
    client.execute_command("ACL", "SETUSER", "default", "-publish")

    assert wait_for_record(echo.using(queue=LAST).enqueue(), "succeeded").attempts == 1


def test_the_job_of_a_worker_that_dies_is_taken_over(worker):
    child = psutil.Process(int(listed()[0].owners[0].split(":")[-2]))
    child.suspend()
    job = echo.using(queue=LAST).enqueue()
    assert HandWorker(queue=LAST, lease=0.5).claim()
    child.resume()

    assert wait_for_record(job, "succeeded").attempts == 2


def test_a_timer_is_restored_after_a_flush(worker, client):
    job = echo.using(queue=LAST, delay=3600).enqueue()
    wait_for_record(job, "scheduled")

    client.flushall()

    wait_for(lambda: client.hexists(get_server().key(LAST, "jobs"), job.id.rpartition(".")[2]), 30)


def test_a_pause_is_put_back_after_a_failover_that_broke_no_connection(worker, client):
    get_queue(LAST).pause()
    wait_until_skipped(client)

    client.hdel(get_server().key(LAST, "meta"), "paused", "decided")
    for queue in QUEUES:
        client.hset(get_server().key(queue, "meta"), "primary", "another")

    wait_for(lambda: client.hexists(get_server().key(LAST, "meta"), "paused"), 30)


def test_the_worker_registers_again_after_a_flush(worker, client):
    client.flushall()

    assert wait_for(listed, 30)


def test_so_it_does_if_another_worker_has_begun_a_new_registry(worker, client):
    registry = get_server().key(LAST, "workers")

    client.pipeline().delete(registry).zadd(registry, {"another": time.time() * 1000}).execute()

    assert wait_for(listed, 10)


def test_an_eviction_is_noticed_although_it_leaves_a_queue_looking_empty(client, transactional_db):
    server = get_server()
    for queue in QUEUES:
        store_events(queue)
        client.zadd(server.key(queue, "workers"), {"worker": 0})
    writer = AuditWriter(WorkerConfig(tuple(QUEUES), 1, 1, 1, 0, False, 0), server)
    writer._pending, recovery = set(), writer._recoveries[LAST]
    writer.wake, recovery.wake = Mock(), Mock()  # so that neither starts its thread
    writer.run_once()
    dead_letter(echo.using(queue=LAST))
    client.delete(server.key(LAST, "leases"))  # as the next renewal would
    for _ in range(2):  # The second pass finds the queue unchanged since its check for evictions.
        find_damage(server, LAST)
        writer.wake_queue(LAST)
        writer.run_once()
    recovery.wake.assert_not_called()

    client.delete(server.key(LAST, "tasks"), server.key(LAST, "dead"))
    recovery.due, recovery._checked_at = 0, -math.inf
    writer.run_once()

    recovery.wake.assert_called()


@pytest.mark.parametrize("is_full", [False, True])
def test_the_chart_of_an_empty_queue_has_no_gap(client, is_full):
    server, sampler = get_server(), DepthSampler(get_server(), QUEUES)
    for queue in QUEUES:
        client.hset(server.key(queue, "meta"), "format", 1)
        client.zadd(server.key(queue, "workers"), {"worker": 0})
    sampler.sample(LAST)
    store = MetricsStore(server, LAST)

    def measured():
        periods = store.last_hour(), store.last_day()
        return [[each[1:] for each in period.buckets if each.has_peak] for period in periods]

    sampled = measured()
    client.delete(*client.keys(server.key(LAST, "history:*")))
    server.set_clock(LAST)
    client.config_set("maxmemory", int(is_full))
    client.config_resetstat()

    assert 0 < sampler.sample(LAST) <= 60

    assert ("zrange" in commands_run(client)) is is_full
    assert measured() == sampled != [[], []]
