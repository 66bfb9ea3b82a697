"""The check on what Redis holds at the end."""

import pytest

from tests.broker.looking import BASE
from tests.project.models import Effect
from tests.project.tasks import echo
from tests.support.claiming import dead_letter
from tests.support.servers import RedisServer
from tests.tools.chaos import leftovers
from tests.tools.chaos.leftovers import Entry
from tests.tools.chaos.verdict import Check


def test_every_key_is_read_but_those_that_last_or_fade():
    with RedisServer() as server:
        client, base = server.client, "delayq:{plain}:"
        client.hset(f"{base}meta", mapping={"format": 1, "paused": 1})
        client.set(f"{base}end:fading", "", ex=60)
        client.set(f"{base}end:stuck", "")
        client.zadd(f"{base}slots", {"slot": 0})
        client.sadd(f"{base}blocked:group", "lane")
        client.rpush(f"{base}ready:0", "entry")
        client.hset(f"{base}keys", "key", "token")
        client.zadd(f"{base}starts:task", {"start": 0})
        client.zadd(f"{base}starts:task:group", {"start": 0})
        client.zadd(f"{base}lock-waiters", {"waiter": 0})
        client.expire(f"{base}lock-waiters", 60)

        assert {entry[1:3] for entry in leftovers.read(client)} == {
            ("meta", "paused"),
            ("end:stuck", ""),
            ("slots", "slot"),
            ("blocked:group", "lane"),
            ("ready:0", "entry"),
            ("keys", "key token"),
            ("starts:task:group", "start"),
            ("lock-waiters", "waiter"),
        }


@pytest.mark.parametrize(
    "command",
    [
        ("ZINCRBY", "tasks", 1, "tests.project.tasks.echo"),
        ("ZADD", "tasks", 1, "gone"),
        ("DEL", "tasks"),
        ("ZADD", "about", 0, "shop.order:1\ntoken"),
        ("DEL", "about"),
        ("ZADD", "dead", 1, "token"),
        ("ZADD", "dead:gone KeyError", 1, "token"),
        ("DEL", "dead:tests.project.tasks.echo ValueError"),
        ("ZINCRBY", "dead-groups", 1, "tests.project.tasks.echo ValueError"),
    ],
    ids=lambda command: " ".join(command[:2]),
)
def test_an_index_may_stay_only_while_it_agrees_with_the_jobs(redis_server, command):
    client, (verb, key, *arguments) = redis_server.client, command
    dead_letter(echo.using(about=Effect(pk=1)))

    def unexplained():
        return leftovers.unexplained(leftovers.read(client), lambda dead: set())

    assert unexplained() == []
    client.execute_command(verb, BASE + key, *arguments)
    [complaint] = unexplained()
    assert complaint.startswith(f"default has {key} ")


@pytest.mark.parametrize(
    ("key", "member", "failed"),
    [
        ("jobs", "token-a", set()),
        ("waiting", "token-c", set()),
        ("needs", "token-b", set()),
        ("results", "plain.token-done", set()),
        ("results", "plain.token-other", {Check.LEFT}),
        ("met:token-other", "plain.token-done", {Check.LEFT}),
        ("slots", "task group\ntoken-a", {Check.LEFT}),
        ("waiting", "token-other", {Check.LEFT}),
        ("chores", "tell token-other", {Check.LEFT}),
        ("turns:0:task", "group", {Check.LEFT}),
        ("group-limits", "hold", {Check.LEFT}),
        ("locked", "token-other", {Check.LEFT}),
        ("order", "digest token-a", {Check.LEFT}),
        ("order", "#task done", set()),
    ],
)
def test_only_dead_letters_and_what_waits_for_them_may_stay(history, key, member, failed):
    history.job("a")
    history.job("b", after=["a"])
    history.job("c", after=["b"])
    history.die("WorkerLost")
    history.left = [
        Entry("plain", "dead", "token-a"),
        Entry("plain", "met:token-b", "plain.token-done"),
        Entry("plain", key, member),
    ]
    assert history.failed == failed
