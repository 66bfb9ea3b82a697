"""Jobs with neither key nor extras take shortcuts, which must do as the general code does."""

import itertools
import json
import random
import re
from functools import partial
from unittest.mock import patch

import pytest

from django_delayq.broker import Claims, Client, Enqueue, deliveries, get_server
from django_delayq.broker.connection import client as client_module
from django_delayq.broker.connection.scripts import Script
from django_delayq.core import ids
from django_delayq.core.job import EventKind, Settlement
from django_delayq.core.time_values import When
from tests.project.tasks import echo

NOW = When()
READERS = {
    b"string": lambda client, key: (client.get(key), client.pttl(key) > 10**7),
    b"hash": lambda client, key: client.hgetall(key),
    b"set": lambda client, key: client.smembers(key),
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


@pytest.mark.parametrize("was_audited", [False, True])
@with_each_level
def test_both_scripts_enqueue_the_same(client, clock, configure, audit, extras, was_audited):
    configure(AUDIT=audit)
    for queue in ("enqueue", "enqueue_plain") if was_audited else ():
        client.hset(get_server().key(queue, "meta"), "audited", 1)
    past, fixed = When(at_millis=1), When(at_millis=1, is_fixed=True)
    batches = [
        Enqueue(["new", "old"], when, priority, 10**8, None, "replace", jobs, extras)
        for when in (When(), When(60), When(30), past, fixed)
        for priority, count in ((5, 2), (0, 1), (0, 1), (0, 3), (-10, 2))
        for jobs in [[(token, '[["é\\n"]]'.encode()) for token in ids.new_tokens(count)]]
    ]

    # The last ones overwrite their jobs.
    for batch in [*batches, *batches[:3]]:
        for script in ("enqueue", "enqueue_plain"):
            get_server().run(script, script, *batch.arguments())

        assert contents(client, "enqueue_plain") == contents(client, "enqueue")


def test_a_lean_enqueue_that_is_sent_again_adds_no_job(client, configure):
    configure(AUDIT="off")
    sender = Client(get_server())
    calls = [
        Enqueue(["task"], NOW, 0, 0, None, "replace", [(token, b"[[]]")]).arguments()
        for token in ids.new_tokens(3)
    ]

    for number in (0, 1, 1, 2, 1):
        sender.run("enqueue_plain", "default", number + 1, *calls[number])

    assert client.llen(get_server().key("default", "ready:0")) == 3


def with_sorted_extras(found):
    """Lua writes the members of an object in any order, and a job's id names its queue."""

    def in_order(match):
        return json.dumps(
            json.loads(match[0].replace(b"short.", b"long.")), sort_keys=True
        ).encode()

    if isinstance(found, dict):
        return {name: with_sorted_extras(value) for name, value in found.items()}
    if isinstance(found, list | tuple):
        return list(map(with_sorted_extras, found))
    return re.sub(rb"(?m)^{.*}$", in_order, found) if isinstance(found, bytes) else found


@pytest.fixture
def deliver_both_ways(client, clock):
    """Delivers a row to two queues, of which only one may take deliver.lua's shortcut."""
    usual = client_module.script
    source, count = re.subn(rb"if #ARGV ~= 5 or", b"if true or", usual("deliver").source)
    assert count == 1

    def deliver(step, checkpoint="- - 0 -", seconds_ago=0):
        replies = []
        for queue, script in (("short", usual), ("long", lambda name: Script.of(source))):
            with patch.object(client_module, "script", script):
                epoch = (client.hget(get_server().key(queue, "meta"), "epoch") or b"").decode()
                read_at = (clock.millis - seconds_ago * 1000) * 1000
                header = f"{read_at} {checkpoint.format(epoch=epoch)}"
                _, status, _, *receipts = get_server().run(
                    "deliver", queue, header, *deliveries._arguments([step])
                )
            replies.append((status.decode(), *receipts))
        short, long = (with_sorted_extras(contents(client, queue)) for queue in ("short", "long"))
        assert (replies[0], short) == (replies[1], long)
        return replies[0]

    # A client reads the clock after its first script, and the first delivery seals the queue.
    for queue in ("short", "long"):
        get_server().run("read_clock", queue)
    deliver(row())
    return deliver


def row(key=None, when=NOW, priority=0, conflict="replace", extras=None, names=("task",)):
    jobs = [(ids.new_token(), '[["é\\n"]]'.encode())]
    command = Enqueue(names, when, priority, 10**8, key, conflict, jobs, extras or {})
    return deliveries.DeliveryStep(ids.new_token(), command, "abcd a database")


@pytest.mark.parametrize("was_audited", [False, True])
@with_each_level
def test_a_delivery_stores_the_same_either_way(
    request, client, configure, audit, extras, was_audited
):
    configure(AUDIT=audit, AUDIT_BACKLOG=5)
    deliver = request.getfixturevalue("deliver_both_ways")
    for queue in ("short", "long") if was_audited else ():
        client.hset(get_server().key(queue, "meta"), "audited", 1)
    past, fixed = When(at_millis=1), When(at_millis=1, is_fixed=True)

    for number, when in enumerate((NOW, When(60), When(30), past, fixed)):
        for key, priority in ((None, 0), (None, -10), (str(number), 0), (f'é/"\\ {number}', 5)):
            status, receipt = deliver(row(key, when, priority, extras=extras))
            assert (status, receipt[:1]) == ("done", b"+")


def test_so_does_one_whose_key_is_taken_or_that_comes_again(deliver_both_ways):
    first = row("7", conflict="keep")
    _, receipt = deliver_both_ways(first)

    assert deliver_both_ways(first) == ("done", receipt[1:])
    for step in (
        first._replace(name=ids.new_token()),
        row("7"),
        row("7", names=("renamed", "task")),
        row("8", extras={"about": "shop.order:8"}),
        row()._replace(more_follow=True),
    ):
        assert deliver_both_ways(step)[0] == "done"


@pytest.mark.parametrize(
    "trace", ["receipt", "listing", "direct write", "finished job", "lost events"]
)
def test_the_shortcut_misses_no_trace_of_an_earlier_delivery(client, deliver_both_ways, trace):
    step = row("7")
    token, text = step.command.jobs[0][0], "su 3 1 0 1 0 - task\n\n\n"
    for queue in ("short", "long"):
        key = partial(get_server().key, queue)
        if trace == "listing":
            client.zadd(key("deliveries"), {step.name: 1})
        elif trace == "receipt":
            client.set(key(f"delivered:{step.name}"), f"{2**52} ")
        elif trace == "direct write":
            client.set(key(f"receipt:{step.name}"), "1 ")
        else:
            client.set(key(f"finished:{token}"), text)
        if trace == "lost events":
            client.hset(key("meta"), "unrecorded", 2**45)

    deliver_both_ways(step)

    assert not client.hexists(get_server().key("short", "jobs"), token)


@pytest.mark.parametrize("evicted", ["jobs", "keys", "deliveries", "events"])
def test_nor_does_it_miss_an_eviction(client, deliver_both_ways, evicted):
    client.delete(*(get_server().key(queue, evicted) for queue in ("short", "long")))

    assert deliver_both_ways(row()) == ("partial_loss",)


@pytest.mark.parametrize(
    ("checkpoint", "status"),
    [
        ("{epoch} 5-0 0 -", "done"),
        ("{epoch} 7-0 0 -", "done"),
        ("{epoch} 6-0 0 -", "partial_loss"),
        ("{epoch} 4-0 0 -", "database_behind"),
        ("- 0-0 0 -", "database_behind"),
        ("another 5-0 0 -", "total_loss"),
        ("another 7-0 0 -", "total_loss"),
        ("{epoch} 5-0 0 another", "total_loss"),
    ],
)
def test_nor_a_checkpoint_that_redis_does_not_expect(client, deliver_both_ways, checkpoint, status):
    for queue in ("short", "long"):
        client.hset(get_server().key(queue, "meta"), mapping={"stored": "5-0", "offered": "7-0"})

    assert deliver_both_ways(row("7"), checkpoint)[0] == status


def test_nor_a_read_that_is_old_or_from_before_the_epoch(clock, deliver_both_ways):
    assert deliver_both_ways(row(), seconds_ago=1) == ("stale_read",)
    clock.advance(60)
    assert deliver_both_ways(row(), seconds_ago=31) == ("stale_read",)
    assert deliver_both_ways(row(), seconds_ago=29)[0] == "done"


@pytest.mark.parametrize("field", ["damaged", "void_before"])
def test_nor_an_eviction_that_is_known_already(client, deliver_both_ways, field):
    for queue in ("short", "long"):
        client.hset(get_server().key(queue, "meta"), field, 2**52)

    assert deliver_both_ways(row())[0] == ("partial_loss" if field == "damaged" else "done")


@pytest.fixture
def exchange_both_ways(clock, monkeypatch):
    """Exchanges with the queues "short" and "long", of which only one gets plain.lua's help."""
    usual = client_module.script

    def without_shortcuts(name):
        source, count = re.subn(
            rb"function \w+_plain\(.*\)", rb"\g<0> do return end", usual(name)[0]
        )
        assert count >= 3
        return Script.of(source)

    claims = {
        queue: Claims(Client(get_server(), "owner"), queue, 15) for queue in ("short", "long")
    }

    def exchange(want, settlements=(), relayed=None):
        replies = []
        for queue, script in (("short", usual), ("long", without_shortcuts)):
            if relayed:
                claims[queue].record_relay(relayed * 1000)
            for settlement in settlements:
                claims[queue].settle(settlement)
            with monkeypatch.context() as patched:
                patched.setattr(client_module, "script", script)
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


@pytest.mark.parametrize("keep_millis", [0, 10**8])
@with_each_level
def test_jobs_that_arrive_a_few_at_a_time_store_the_same_either_way(
    request, client, clock, configure, audit, extras, keep_millis
):
    configure(AUDIT=audit)
    exchange = request.getfixturevalue("exchange_both_ways")
    chance, running = random.Random(20), []
    timing = {"started": clock.millis, "duration": 0.5}

    for _ in range(120):
        if count := chance.choice([0, 1, 1, 1, 3, 12]):
            when, priority = chance.choice([(When(), 0), (When(0.3), 0)] * 12 + [(When(), 5)])
            jobs = [(token, b"[[1]]") for token in ids.new_tokens(count)]
            batch = Enqueue(["task"], when, priority, keep_millis, None, "replace", jobs, extras)
            for queue in ("short", "long"):
                get_server().run("enqueue_plain", queue, *batch.arguments())
        clock.advance(0.1)
        done = [running.pop() for _ in range(chance.randint(0, len(running)))]
        settlements = [Settlement(job, EventKind.SUCCEEDED, b"=7", **timing) for job in done]
        relayed = chance.choice([None, clock.millis, clock.millis - 100])
        running += exchange(chance.choice([0, 2, 8, 40]), settlements, relayed)

        assert contents(client, "short") == contents(client, "long")


def test_a_job_that_arrives_alone_needs_none_of_the_general_code(clock, monkeypatch):
    claims, usual = Claims(Client(get_server(), "owner"), "default", 15), client_module.script
    claims.exchange(0)
    claims.exchange(0)  # This one follows the connect, and so lists the claims that it holds.
    echo.enqueue()
    source = usual("exchange").source.replace(b"defer_wakeups = true", b"error('general')")
    assert source != usual("exchange").source
    monkeypatch.setattr(client_module, "script", lambda _: Script.of(source))

    [job] = claims.exchange(8).jobs
    claims.settle(Settlement(job, EventKind.SUCCEEDED))

    assert [state for _, state in claims.exchange(8).settled] == ["succeeded"]
