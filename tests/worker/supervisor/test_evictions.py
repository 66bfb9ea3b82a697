"""A worker repairs what Redis evicts, with nobody to tell it."""

import re
import time
from itertools import count

import pytest

from django_delayq import get_queue
from tests.broker.looking import BASE
from tests.project.tasks import mark
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_entries, wait_for_record, wait_until_serving

KEYS_LOST = "Redis has lost keys of the queue default"


@pytest.fixture
def start_worker(manage, configure, settings):
    def start(queues="default"):
        imports = [*settings.DELAYQ["IMPORTS"], "tests.project.hurried"]
        configure(LEASE=2, IMPORTS=imports)
        worker = manage("runqueue", "--queues", queues)
        wait_until_serving()
        return worker

    return start


def set_timers(how_many):
    timers = mark.using(delay=3600).enqueue_many((number,) for number in range(how_many))
    wait_for_record(timers[-1], "scheduled")
    return timers


def test_an_idle_worker_that_may_not_call_info_notices_an_evicted_lane(own_redis, start_worker):
    client = own_redis().client
    client.execute_command("ACL", "SETUSER", "default", "-info")
    worker = start_worker()
    set_timers(3)

    client.delete(BASE + "scheduled:0", BASE + "lanes")

    worker.wait_for_output(KEYS_LOST)
    wait_for(lambda: get_queue().stats().scheduled == 3)


def test_an_evicted_lane_is_noticed_long_before_the_idle_look(manage, configure, redis_server):
    configure(LEASE=1)
    mark.using(delay=3600).enqueue(1)
    worker = manage("runqueue", "--queues", "default")
    wait_until_serving()

    redis_server.client.delete(BASE + "scheduled:0")

    worker.wait_for_output(KEYS_LOST)


def test_a_busy_queue_does_not_keep_a_quiet_one_from_being_checked(redis_server, start_worker):
    worker = start_worker("default,mail")
    wait_for_record(mark.using(delay=3600, priority=5).enqueue(1), "scheduled")

    def keep_busy(until):
        mark.using(queue="mail").enqueue(2)
        return until()

    settled = time.monotonic() + 3
    wait_for(lambda: keep_busy(lambda: time.monotonic() > settled))
    redis_server.client.delete(BASE + "scheduled:5")

    wait_for(lambda: keep_busy(lambda: KEYS_LOST in worker.output), 20)


def test_timers_fire_after_a_cache_has_pushed_them_out_of_redis(own_redis, start_worker, journal):
    client = own_redis("--maxmemory-policy", "allkeys-lru").client
    worker = start_worker()
    timers = set_timers(300)
    paid = mark.using(key="paid", delay=3600).enqueue("paid")
    wait_for_record(paid, "scheduled")
    jobs, numbers = client.hlen(BASE + "jobs"), count()

    client.config_set("maxmemory", client.info("memory")["used_memory"] + 2**20)

    def fill_cache():
        cache = client.pipeline(transaction=False)
        for _ in range(100):
            cache.set(f"cache:{next(numbers)}", bytes(10_000))
        cache.execute()
        return client.hlen(BASE + "jobs") < jobs

    wait_for(fill_cache, 60)
    client.config_set("maxmemory", 0)
    mark.by_key("paid").cancel()

    # The lane may have outlived the jobs, so its depth alone does not show that they are back.
    wait_for(lambda: re.search(r"(?s)CRITICAL.*Restored \d+ jobs", worker.output), 60)
    wait_for(lambda: paid.state == "cancelled" and get_queue().stats().scheduled == 300, 60)
    for timer in timers:
        timer.reschedule(delay=0)
    wait_for_entries(journal, "ran", 300)
    assert sorted(journal.labels()) == list(range(300))


def test_a_redis_that_goes_on_evicting_is_repaired_ever_less_often(redis_server, start_worker):
    worker = start_worker()
    set_timers(3)
    began = time.monotonic()

    def evict_again():
        redis_server.client.delete(BASE + "jobs")
        return worker.output.count(KEYS_LOST) >= 3

    wait_for(evict_again, 60)

    assert time.monotonic() - began >= 1 + 2
    wait_for(lambda: redis_server.client.hlen(BASE + "jobs") > 3, 60)
