"""The list of a queue's workers."""

import pytest

from django_delayq.broker import Leases, get_server
from django_delayq.broker import workers as workers_module
from django_delayq.broker.workers import Worker, WorkerProfile, WorkerRegistry
from tests.broker.looking import BASE, commands_run, lasting_keys

PROFILE = WorkerProfile(
    "web:7:aa", "web", 7, ("default", "mail"), 2, 8, 1234, 15_000, owners=("a", "b")
)


def workers():
    return WorkerRegistry(get_server(), "default").workers()


def beat(profile=PROFILE):
    leases = Leases(get_server(), "default")
    leases.renew([], profile)
    return leases


def test_a_worker_is_listed_as_it_describes_itself(clock):
    assert workers() == []

    beat()

    facts = "web:7:aa", "web", 7, ("default", "mail"), 2, 8, 1234
    assert workers() == [Worker(*facts, clock.millis, True, False, ("a", "b"))]
    assert WorkerRegistry(get_server(), "orders").workers() == []


def test_each_worker_is_alive_for_its_own_lease(clock):
    beat()
    beat(PROFILE._replace(name="patient", lease=60_000))

    clock.advance(14.999)
    assert all(worker.is_alive for worker in workers())
    clock.advance(0.001)
    assert {w.name: w.is_alive for w in workers()} == {PROFILE.name: False, "patient": True}


def test_a_silent_worker_is_listed_for_an_hour_and_then_removed(clock, client):
    beat()

    clock.advance(3599)
    assert [worker.owners for worker in workers()] == [("a", "b")]
    clock.advance(2)
    assert workers() == []

    beat(PROFILE._replace(name="next"))
    assert client.zrange(BASE + "workers", 0, -1) == client.hkeys(BASE + "profiles") == [b"next"]


def test_the_roster_expires_when_no_worker_comes_back(client):
    beat()

    assert client.exists(BASE + "workers", BASE + "profiles") == 2
    assert lasting_keys(client) == set()


def test_a_worker_that_stays_keeps_the_roster_from_expiring(client, monkeypatch):
    monkeypatch.setattr(workers_module, "_REWRITE_EVERY", 0)
    leases = beat()
    client.expire(BASE + "workers", 60)
    client.expire(BASE + "profiles", 60)

    leases.renew([], PROFILE)

    assert min(client.ttl(BASE + "workers"), client.ttl(BASE + "profiles")) > 3600


def test_a_change_is_written_and_leaving_leaves_nothing(client):
    leases = beat()

    leases.renew([], PROFILE._replace(is_stopping=True, owners=("c",)))
    assert [(w.is_stopping, w.owners) for w in workers()] == [(True, ("c",))]

    leases.renew([], PROFILE._replace(has_left=True))
    assert client.exists(BASE + "workers", BASE + "profiles") == 0


@pytest.mark.real_redis
def test_a_heartbeat_adds_one_command_to_a_renewal(client):
    leases = beat()

    def cost(profile):
        client.config_resetstat()
        leases.renew([], profile)
        return sum(commands_run(client).values())

    assert cost(PROFILE) == cost(None) + 1


def test_the_next_heartbeat_mends_a_flush(client):
    leases = beat()
    client.flushall()

    leases.renew([], PROFILE)

    assert [worker.owners for worker in workers()] == [("a", "b")]


@pytest.mark.parametrize("junk", [None, b"\xff", "{", "[]", "null", "{}", '{"host":1,"pid":"x"}'])
def test_an_entry_that_cannot_be_read_is_skipped(client, clock, junk):
    client.zadd(BASE + "workers", {"junk": clock.millis + 1})
    if junk:
        client.hset(BASE + "profiles", "junk", junk)
    beat()

    assert [worker.name for worker in workers()] == [PROFILE.name]


def test_only_the_most_recently_seen_are_read(clock):
    for number in range(410):
        beat(PROFILE._replace(name=f"web:{number}", pid=number))
        clock.advance(1)

    assert [worker.pid for worker in workers()] == list(range(409, 9, -1))
