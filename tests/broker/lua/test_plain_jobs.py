"""Jobs with neither key nor extras take shortcuts, which must do as the general code does."""

import itertools
import re

import pytest

from django_delayq.broker import Claims, Client, Enqueue, get_server
from django_delayq.broker.connection import client
from django_delayq.broker.connection.scripts import Script
from django_delayq.core import ids
from django_delayq.core.job import EventKind, Settlement
from django_delayq.core.time_values import When

READERS = {
    b"string": lambda client, key: (client.get(key), client.pttl(key) > 10**7),
    b"hash": lambda client, key: client.hgetall(key),
    b"list": lambda client, key: client.lrange(key, 0, -1),
    b"zset": lambda client, key: client.zrange(key, 0, -1, withscores=True),
    b"stream": lambda client, key: [fields for _, fields in client.xrange(key)],
}


def contents(client, queue):
    found = {
        key.partition(b"}:")[2]: READERS[client.type(key)](client, key)
        for key in client.keys(get_server().key(queue, "*"))
        if b":receipt:" not in key
    }
    del found[b"meta"][b"epoch"]
    return found


# The setting, and the extras of a task that overrides it.
with_each_level = pytest.mark.parametrize(
    ("audit", "extras"),
    [("all", {}), ("failures", {}), ("off", {}), ("all", {"audit": 1}), ("off", {"audit": 2})],
)


@with_each_level
def test_both_scripts_enqueue_the_same(client, clock, configure, audit, extras):
    configure(AUDIT=audit)
    past, fixed = When(at_millis=1), When(at_millis=1, is_fixed=True)
    batches = [
        Enqueue(["new", "old"], when, priority, 10**8, None, "replace", jobs, extras)
        for when in (When(), When(60), When(30), past, fixed)
        for priority, count in ((0, 1), (0, 3), (-10, 2))
        for jobs in [[(token, '[["é\\n"]]'.encode()) for token in ids.new_tokens(count)]]
    ]

    # The last one overwrites its jobs.
    for batch in [*batches, batches[0]]:
        for script in ("enqueue", "enqueue_plain"):
            get_server().run(script, script, *batch.arguments())

        assert contents(client, "enqueue_plain") == contents(client, "enqueue")


@pytest.fixture
def exchange_both_ways(clock, monkeypatch):
    """Exchanges with the queues "short" and "long", of which only one gets plain.lua's help."""
    usual = client.script

    def without_shortcuts(name):
        source, count = re.subn(
            rb"function \w+_plain\(.*\)", rb"\g<0> do return end", usual(name)[0]
        )
        assert count >= 2
        return Script.of(source)

    claims = {
        queue: Claims(Client(get_server(), "owner"), queue, 15) for queue in ("short", "long")
    }

    def exchange(want, settlements=()):
        replies = []
        for queue, script in (("short", usual), ("long", without_shortcuts)):
            for settlement in settlements:
                claims[queue].settle(settlement)
            with monkeypatch.context() as patch:
                patch.setattr(client, "script", script)
                replies.append(claims[queue].exchange(want))
        short, long = replies
        assert [job[1:] for job in short.jobs] == [job[1:] for job in long.jobs]
        assert short._replace(jobs=[]) == long._replace(jobs=[])
        return short.jobs

    return exchange


@pytest.mark.parametrize("keep_millis", [0, 10**8])
@with_each_level
def test_starting_and_succeeding_store_the_same_either_way(
    request, client, clock, configure, audit, extras, keep_millis
):
    configure(AUDIT=audit)
    exchange = request.getfixturevalue("exchange_both_ways")
    batches = [
        Enqueue(["task"], when, priority, keep_millis, None, "replace", jobs, extras)
        for when in (When(), When(30))
        for priority in (0, -10)
        for jobs in [[(token, '[["é\\n"]]'.encode()) for token in ids.new_tokens(3)]]
    ]
    # The first is listed twice, and must still start only once.
    for batch in [*batches, batches[0]]:
        for queue in ("short", "long"):
            get_server().run("enqueue_plain", queue, *batch.arguments())
            # It would turn the shortcut off.
            client.hdel(get_server().key(queue, "meta"), "doubted")
    clock.advance(30)

    jobs = exchange(100)
    assert len(jobs) == 12
    assert contents(client, "short") == contents(client, "long")

    timing = {"started": clock.millis, "duration": 0.5}
    failed = Settlement(jobs[0], EventKind.FAILED, b'!{"type":"Oops"}', delay=0, **timing)
    done = [
        Settlement(job, EventKind.SUCCEEDED, result, **timing)
        for job, result in zip(jobs[1:], itertools.cycle([b"", b"=7"]))
    ]
    outdated = done[0]._replace(job=jobs[1]._replace(claim="another/1"))
    [again] = exchange(100, [failed, outdated, *done, done[-1]])
    assert contents(client, "short") == contents(client, "long")

    assert exchange(100, [Settlement(again, EventKind.SUCCEEDED, **timing)]) == []
    assert contents(client, "short") == contents(client, "long")
