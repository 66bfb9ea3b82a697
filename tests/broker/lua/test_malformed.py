"""Whatever stands in Redis in place of a job is set aside with its bytes, and stops nothing."""

import pytest

from django_delayq import DelayQError, JobFailed, State, get_queue
from django_delayq.broker import Leases, get_server, get_store
from django_delayq.core.ids import new_token
from tests.broker.looking import BASE, depths, drain, ids, listed
from tests.project.tasks import echo
from tests.support.claiming import dead_letter

HEAD = b"sc 1 1 0 0 0 - task"
RECORDS = {
    "empty": b"",
    "broken JSON": b'{"task": ',
    "invalid UTF-8": b"\xff\xfe\x00\n\x80",
    "cut short": HEAD,
    "unknown state": b"zz 1 1 0 0 0 - task\n\n\n[[]]",
    "broken extras": HEAD + b"\n{broken\n\n[[]]",
    "extras of the wrong type": HEAD + b'\n{"losses":"many"}\n\n[[]]',
    "an infinite count": HEAD + b'\n{"failures":1e999}\n\n[[]]',
    "an impossible priority": b"sc 1 1 70000 0 0 - task\n\n\n[[]]",
    "an impossible time": b"sc 1 999999999999999 0 0 0 - task\n\n\n[[]]",
}


def token_of(job):
    return job.id.rpartition(".")[2]


def kept_bytes():
    return [job.payload for job in get_store("default").jobs(State.DEAD)]


@pytest.mark.parametrize("delay", [0, 5], ids=["list", "zset"])
@pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)
def test_a_broken_record_is_set_aside_and_the_next_job_runs(worker, client, clock, delay, record):
    broken, good = echo.using(delay=delay).enqueue_many([(), ()])
    client.hset(BASE + "jobs", token_of(broken), record)
    clock.advance(delay)

    exchanged = worker.claims.exchange(1)

    assert (ids(exchanged.jobs), exchanged.malformed) == ([good.id], [token_of(broken)])
    assert (kept_bytes(), depths()) == ([record], {"running": 1, "dead": 1})
    with pytest.raises(JobFailed, match="MalformedJob"):
        broken.result()


@pytest.mark.parametrize("place", ["ready:0", "scheduled:0"])
@pytest.mark.parametrize("entry", [b"0" * 19, b"", b"\xff\x00 \n", b'{"task": '])
def test_an_entry_with_no_job_is_set_aside_and_can_be_discarded(worker, client, place, entry):
    good = echo.enqueue()
    if place == "ready:0":
        client.lpush(BASE + place, entry)
    else:
        client.zadd(BASE + place, {entry: 1})
    assert listed("ready") == [good]

    assert ids(drain(worker)) == [good.id]

    assert kept_bytes() == [entry]
    assert get_queue().discard() == 1
    assert depths() == {"running": 1}


@pytest.mark.parametrize("delay", [0, 5], ids=["list", "zset"])
def test_a_job_that_redis_has_evicted_becomes_no_dead_letter(worker, client, clock, delay):
    job = echo.using(delay=delay, key=7).enqueue()
    client.hdel(BASE + "jobs", token_of(job))
    clock.advance(delay)

    assert drain(worker) == []

    assert (depths(), echo.by_key(7).state) == ({}, None)
    assert echo.using(key=7, on_conflict="keep").enqueue().state == "ready"


@pytest.mark.parametrize("place", ["ready:0", "scheduled:0"])
def test_a_stray_entry_for_a_sound_job_neither_starts_nor_harms_it(worker, client, place):
    job = echo.using(delay=60, priority=5).enqueue()
    echo.enqueue().cancel()
    if place == "ready:0":
        client.lpush(BASE + place, f"{token_of(job)}:1:1")
    else:
        client.zadd(BASE + place, {token_of(job): 1})

    assert drain(worker) == []

    assert (job.state, depths()) == ("scheduled", {"scheduled": 1})


@pytest.mark.parametrize("finder", ["its worker", "a reaper"])
def test_a_record_that_breaks_while_its_job_runs_is_set_aside(worker, client, finder):
    echo.enqueue()
    [running] = worker.claim()
    client.hset(BASE + "jobs", running.token, b"\xff")

    if finder == "its worker":
        assert worker.succeed(running) is None
    else:
        assert Leases(get_server(), "default").claimed_by(worker.owner, gone=True) == []

    assert (kept_bytes(), depths()) == ([b"\xff"], {"dead": 1})


def test_a_dead_letter_with_no_record_is_listed_and_can_be_discarded(client):
    client.zadd(BASE + "dead", {new_token(): 1})

    assert len(listed("dead")) == get_queue().discard() == 1
    assert depths() == {}


@pytest.mark.parametrize(
    "payload",
    [b"{broken", b"\xff", b'[[],{},{"retry":5}]', b'[[],{},{"retry":[]}]', b"[[],{},[1]]"],
)
def test_a_broken_payload_does_not_stop_the_replay_of_others(client, payload):
    broken, _ = dead_letter(echo), dead_letter(echo)
    record = client.hget(BASE + "jobs", token_of(broken))
    client.hset(BASE + "jobs", token_of(broken), record.rpartition(b"\n")[0] + b"\n" + payload)

    assert get_queue().replay() == 2


def test_a_malformed_entry_cannot_be_replayed(worker, client):
    sound = dead_letter(echo)
    echo.enqueue()
    client.lpush(BASE + "ready:0", "junk")
    worker.claim()
    [malformed] = set(listed("dead")) - {sound}

    with pytest.raises(DelayQError, match="Discard it"):
        malformed.replay()

    assert get_queue().replay() == 1
    assert kept_bytes() == [b"junk"]
