"""An idle worker costs a metered Redis little, and still reacts at once."""

import time

import psutil
import pytest
import redis

from django_delayq.broker import Leases, WorkerRegistry, get_server
from django_delayq.worker.execution import outcomes
from tests.broker.looking import BASE, commands_run
from tests.project.tasks import echo
from tests.project.troubles import open_gate, wait_at_gate
from tests.support.claiming import HandWorker, do_chores, store_events
from tests.support.servers import HOST
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_entries, wait_for_record, wait_until_serving

# The depths are sampled by Redis's minute, which no test can hurry, so that is allowed for instead.
SAMPLE = 12


@pytest.fixture
def client(redis_server):
    return redis_server.client


def listed():
    return WorkerRegistry(get_server(), "default").workers()


def wait_until_resting(count=1):
    wait_for(lambda: sum(worker.is_resting for worker in listed()) == count, 30)


def assert_settles_within(budget, client, period):
    """Load can only make looks rarer, but a stall costs extra ones, so any window will do."""
    costs = []

    def is_within():
        began = time.monotonic()
        client.config_resetstat()
        time.sleep(2 * period)
        counts = commands_run(client)
        del counts["config|resetstat"]
        costs.append((sum(counts.values()) * period / (time.monotonic() - began), counts))
        return counts.get("evalsha") and costs[-1][0] <= budget

    wait_for(is_within, 20, lambda: str(costs))


@pytest.mark.parametrize("threads", ["1", "64"])
def test_at_default_settings_a_minute_costs_at_most_96_commands(
    workers, configure, settings, client, threads
):
    configure(LEASE=15 / 30, IMPORTS=[*settings.DELAYQ["IMPORTS"], "tests.project.hurried"])
    echo.using(delay=3600).enqueue()
    workers(1, "--queues", "default", "--threads", threads)
    wait_until_serving()

    assert_settles_within(96 - SAMPLE, client, period=60 / 30)


@pytest.mark.parametrize("threads", ["1", "64"])
def test_an_idle_check_costs_at_most_10_commands_for_each_of_five_minutes(
    workers, configure, client, threads
):
    configure(LEASE=0.5, IDLE_CHECK=1)
    echo.using(delay=3600).enqueue()
    workers(1, "--queues", "default", "--threads", threads)
    wait_until_serving()

    assert_settles_within(5 * 10 - SAMPLE, client, period=1)


def test_each_of_many_queues_is_looked_at_once_between_two_heartbeats(workers, configure, client):
    queues = ["default", *(f"queue{number}" for number in range(7))]
    configure(LEASE=1.5, QUEUES={queue: {} for queue in queues})
    workers(1, "--queues", ",".join(queues))
    wait_until_serving()
    # A stall in the middle of a round leaves the queues' heartbeats at different times.
    for _ in range(40):
        client.client_pause(40)
        time.sleep(0.041)

    def looks_per_script():
        client.config_resetstat()
        time.sleep(3)
        counts = commands_run(client)
        # Every script reads the clock and makes one HMGET. Only a look makes one by itself.
        return (counts["hmget"] - counts["time"]) / counts["time"]

    wait_for(lambda: 0.9 < looks_per_script() < 1.1, 20)


def test_a_resting_worker_is_healthy_and_wakes_for_a_job_and_a_timer(workers, manage, configure):
    configure(LEASE=0.5, IDLE_CHECK=300)
    workers(1, "--queues", "default")
    wait_until_resting()
    assert manage("delayq", "health").wait() == 0

    wait_for_record(echo.enqueue(), "succeeded")
    wait_for_record(echo.using(delay=1).enqueue(), "succeeded")


def test_a_worker_that_wakes_renews_its_lease_without_a_hint(manage, own_redis, configure, journal):
    server = own_redis()
    configure(LEASE=0.5, IDLE_CHECK=300)
    manage("runqueue", "--queues", "default")
    wait_until_resting()
    server.client.execute_command("ACL", "SETUSER", "other", "on", ">pw", "+@all", "allchannels")
    server.client.execute_command("ACL", "SETUSER", "default", "-publish")
    job = wait_at_gate.enqueue("end")
    with redis.Redis(HOST, server.port, username="other", password="pw") as other:
        other.publish(BASE + "work", "")
    wait_for_entries(journal, "began", 1)

    [(owner, end)] = server.client.zrange(BASE + "leases", 0, -1, withscores=True)
    wait_for(lambda: server.client.zscore(BASE + "leases", owner) > end + 1000)
    open_gate("end")
    assert job.result(30) is None


@pytest.mark.parametrize("idle_check", [None, 300])
def test_an_idle_worker_takes_over_from_one_that_dies(workers, configure, client, idle_check):
    configure(LEASE=0.5, IDLE_CHECK=idle_check)
    workers(1, "--queues", "default,mail")
    wait_until_serving()
    wait_for(lambda: not client.exists(BASE + "leases"))
    if idle_check:
        wait_until_resting()

    # Only the child could race for the job, and it has no part in noticing the lease.
    child = psutil.Process(int(listed()[0].owners[0].split(":")[-2]))
    child.suspend()
    job = echo.enqueue()
    assert HandWorker(lease=0.5).claim()
    child.resume()

    assert wait_for_record(job, "succeeded").attempts == 2


def test_a_resting_worker_runs_a_suspect_that_is_restored(workers, manage, configure, client):
    configure(LEASE=0.5, IDLE_CHECK=300)
    job, crashing = echo.enqueue(), HandWorker()
    for _ in range(2):
        Leases(get_server(), "default").settle([outcomes.lost(*crashing.claim(), "killed")])
    store_events()
    client.flushall()
    workers(1, "--queues", "default")
    wait_until_resting()

    assert manage("delayq", "restore").wait() == 0

    assert job.result(30) is None


def test_an_idle_worker_does_the_chore_that_a_dying_one_has_left(workers, configure, client):
    configure(LEASE=0.5, IDLE_CHECK=300)
    first, dying = echo.enqueue(), HandWorker(lease=60)
    dependent = echo.using(after=first).enqueue()
    [claimed] = dying.claim()
    do_chores()
    workers(1, "--queues", "default")
    wait_until_serving()

    dying.succeed(claimed)
    client.zadd(BASE + "leases", {dying.owner: 0}, xx=True)

    assert dependent.result(30) is None


def test_a_worker_that_is_killed_at_work_is_not_taken_for_resting(workers, configure, journal):
    configure(LEASE=0.5, IDLE_CHECK=300)
    [worker] = workers(1, "--queues", "default")
    wait_until_resting()
    wait_at_gate.enqueue("never")
    wait_for_entries(journal, "began", 1)
    wait_until_resting(0)

    worker.kill()

    wait_for(lambda: not listed()[0].is_alive)
