"""Upstash's REST API, played by a loopback server. Its TLS endpoint is a Redis like any other."""

import random
import ssl
import sys
import threading
from decimal import Decimal

import pytest
from django.core.checks import run_checks
from django.db import transaction

from django_delayq import BrokerError, BrokerUnavailable, get_queue
from django_delayq.broker import Dependencies, find_damage, get_server
from django_delayq.core import codec, handlers
from django_delayq.core.job import EventKind, Settlement
from django_delayq.exceptions import AccessDenied
from django_delayq.models import JobRecord
from tests.broker.connection.upstash import TOKEN, RestServer
from tests.broker.looking import depths, ids
from tests.db.helpers import relay_all
from tests.project.tasks import cancel_unpaid, echo, explode, mark_mail
from tests.support.claiming import HandWorker, enqueue_locked
from tests.support.indexes import mismatches
from tests.support.servers import HOST
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_result

with_databases = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", HOST)


@pytest.fixture
def rest(redis_server, configure):
    with RestServer(redis_server) as server:
        configure(URL=server.url, TOKEN=TOKEN)
        yield server


@pytest.fixture
def direct(rest, configure):
    configure(OUTBOX=False)


def test_values_arrive_unchanged_and_scripts_are_loaded_as_needed(rest, direct, redis_server):
    redis_server.client.script_flush()
    value = {"é☃": ["OK", b"\xff\x00", "\ud800", "\x00\n", Decimal("1.10"), 2**80, None]}
    job, worker = echo.using(key="clé").enqueue(value), HandWorker()

    [claimed] = worker.claim()
    assert codec.decode_call(claimed.payload).args == [value]
    worker.succeed(claimed, result=value)

    assert job.result() == value
    assert {command[0] for _, command in rest.requests} == {"EVAL", "EVALSHA"}
    assert not [name for headers, _ in rest.requests for name in headers if "Telemetry" in name]


@with_databases
def test_a_burst_from_cron_does_everything_over_a_slow_https(
    redis_server, configure, certificates, monkeypatch, burst
):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificates / "server.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "ca.pem"))
    with RestServer(redis_server, tls) as rest:
        configure(URL=rest.url, TOKEN=TOKEN)
        with transaction.atomic():
            first = mark_mail.enqueue(1)
            second = echo.using(after=first).enqueue(2)
            timer, failure = cancel_unpaid.using(key=1).enqueue(1), explode.enqueue()
        jitter = random.Random(6)
        rest.latency = lambda: jitter.uniform(0.01, 0.09)

        worker = burst("--time-limit", "100")

        assert "The time limit is up" not in worker.output
        assert (rest.url in worker.output, TOKEN in worker.output) == (True, False)
        assert dict(JobRecord.objects.values_list("job_id", "state")) == {
            first.id: "succeeded",
            second.id: "succeeded",
            timer.id: "scheduled",
            failure.id: "dead",
        }


@with_databases
def test_a_worker_that_stays_finds_new_jobs_by_polling(rest, manage):
    manage("runqueue", "--queues", "default")
    assert wait_for_result(echo.enqueue(1)) == 1

    # Far sooner than a sleeping worker would look by itself.
    job = echo.using(delay=0.2).enqueue(2)
    assert job.result(10) == 2


def test_certificates_that_cannot_be_read_are_named(rest, direct, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))

    with pytest.raises(BrokerUnavailable, match="certificates or proxy cannot be used"):
        echo.enqueue()


def test_a_wrong_token_is_named_and_not_shown(rest, direct, configure):
    configure(TOKEN="hunter2")

    with pytest.raises(AccessDenied, match=r'Check DELAYQ\["TOKEN"\]') as caught:
        echo.enqueue()
    assert "hunter2" not in f"{caught.value} {get_server().config}"


@with_databases
@pytest.mark.parametrize(
    "answer",
    [
        (400, {"error": "ERR max requests limit exceeded. Limit: 500000, Usage: 500000"}),
        (400, {"error": "ERR DB capacity quota exceeded"}),
        (503, {"error": "Service Unavailable"}),
        (429, b""),
        (408, {"error": "Request Timeout"}),
        (200, b"null"),
        (200, b"<html>Sign in to this network</html>"),
        (200, ["result"]),
    ],
)
def test_a_service_that_cannot_serve_leaves_the_job_in_the_outbox(rest, answer):
    rest.before = lambda command: answer
    job = echo.enqueue()
    assert job.state == "pending"

    rest.before = lambda command: None
    relay_all()
    assert depths() == {"ready": 1}


def limit_jobs_per_key(rest, most):
    """Has scripts fail midway, at the command that would put more jobs than that into one key."""
    guard = """
        local real = redis
        local redis = setmetatable({}, { __index = real })
        function redis.call(name, key, ...)
          if name == 'HSET' and string.sub(key, -5) == ':jobs' then
            local items, size = { ... }, real.call('HLEN', key) - real.call('HEXISTS', key, '#seal')
            for i = 1, #items, 2 do size = size + 1 - real.call('HEXISTS', key, items[i]) end
            if size > MOST then error({ err = 'ERR max single record size exceeded' }) end
          end
          if key then return real.call(name, key, ...) end
          return real.call(name)
        end
    """.replace("MOST", str(most))

    def add_guard(command):
        if command[0] == "EVALSHA":
            return 400, {"error": "NOSCRIPT No matching script. Please use EVAL."}
        if command[0] == "EVAL":
            command[1] = command[1].replace("\n", guard, 1)
        return None

    rest.before = add_guard


@with_databases
@pytest.mark.parametrize("audit", ["all", "off"])
@pytest.mark.parametrize("options", [{}, {"key": 1}, {"delay": 60, "expires": 600}], ids=str)
def test_a_job_that_a_full_key_has_no_room_for_is_pending_and_leaves_no_trace(
    rest, configure, redis_server, audit, options
):
    configure(AUDIT=audit)
    limit_jobs_per_key(rest, 1)
    first, second = echo.enqueue(1), echo.using(**options).enqueue(2)

    assert (second.state, depths()) == ("pending", {"ready": 1})
    assert find_damage(get_server(), "default") == mismatches(redis_server.client) == []

    assert first.cancel() == "applied"
    relay_all()
    assert second.state == ("scheduled" if "delay" in options else "ready")
    assert sum(depths().values()) == 1


@with_databases
def test_a_batch_that_a_full_key_stops_midway_is_completed_later(rest, redis_server):
    limit_jobs_per_key(rest, 3)
    jobs = echo.enqueue_many([(number,) for number in range(5)])
    assert [job.state for job in jobs] == ["ready"] * 3 + ["pending"] * 2
    with transaction.atomic():
        jobs.pop(1).cancel()
    assert depths() == {"ready": 2}

    limit_jobs_per_key(rest, 5)
    relay_all()

    assert [claimed.id for claimed in HandWorker().claim(10)] == [job.id for job in jobs]
    assert redis_server.client.keys("*partial") == []


@pytest.mark.usefixtures("direct")
def test_a_settlement_that_a_full_key_stops_midway_strands_no_slot(rest, declare):
    task = declare(concurrency=1, on_dead=declare("handler"))
    retried, _, after_the_dead = (task.using(group=group).enqueue() for group in "abb")
    worker = HandWorker()
    first, second = worker.claim(3)
    worker.claims.settle(Settlement(first, EventKind.POSTPONED, delay=0))
    # There is no room for the handler's job.
    limit_jobs_per_key(rest, 3)
    with pytest.raises(BrokerError):
        worker.bury(second)

    limit_jobs_per_key(rest, 9)
    worker.claims.exchange(0)

    assert {retried.id, after_the_dead.id} <= set(ids(worker.run_all()))


@pytest.mark.usefixtures("direct")
def test_a_handler_that_a_full_key_keeps_out_is_added_later(rest, declare):
    handler = declare("handler")
    declare(on_dead=handler).enqueue()
    worker = HandWorker()
    [job] = worker.claim()
    limit_jobs_per_key(rest, 1)
    with pytest.raises(BrokerError, match="size of a key"):
        worker.bury(job)
    limit_jobs_per_key(rest, 9)
    worker.claims.exchange(0)

    def has_handler():
        Dependencies(get_server(), "default").sweep_deaths(handlers.for_death)
        return get_queue().stats().ready

    wait_for(has_handler)
    assert [job.task for job in worker.run_all()] == [handler.name]
    assert get_queue().stats().dead == 1


@pytest.mark.usefixtures("direct")
def test_a_claim_that_a_full_key_stops_midway_strands_no_lock(rest):
    jobs, worker = [enqueue_locked(echo, lock) for lock in (1, 2)], HandWorker()
    limit_jobs_per_key(rest, 1)
    with pytest.raises(BrokerError):
        worker.claim(2)

    limit_jobs_per_key(rest, 2)
    worker.claims.exchange(0)

    assert ids(worker.run_all()) == ids(jobs)


def test_a_request_that_can_never_work_is_no_outage(rest, direct):
    rest.before = lambda command: (400, {"error": "ERR max request size exceeded"})

    with pytest.raises(BrokerError, match="refused a command: max request size") as caught:
        echo.enqueue()
    assert not isinstance(caught.value, BrokerUnavailable)


def test_a_write_whose_reply_a_gateway_lost_is_applied_once(rest, direct):
    echo.enqueue()
    failures = iter([(502, b"Bad Gateway")])
    rest.after = lambda command: next(failures, None)

    echo.enqueue()

    assert (list(failures), depths()) == ([], {"ready": 2})


@with_databases
def test_a_silent_service_times_out_into_the_outbox(rest):
    get_queue().stats()
    released = threading.Event()
    rest.before = lambda command: released.wait() and None
    try:
        assert echo.enqueue().state == "pending"
    finally:
        released.set()

    wait_for(lambda: not get_server().breaker.is_open("default"))
    relay_all()
    assert depths() == {"ready": 1}


def test_without_the_extra_the_check_says_what_to_install(rest, monkeypatch):
    monkeypatch.setitem(sys.modules, "upstash_redis", None)
    monkeypatch.delitem(sys.modules, "django_delayq.broker.connection.upstash", raising=False)

    [error] = run_checks(tags=["delayq"])
    assert 'extra "upstash"' in error.msg


def test_a_cache_on_the_same_upstash_database_is_warned_of(settings):
    cache = {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": "rediss://a.invalid:6379"}
    settings.CACHES = {"default": cache}
    settings.DELAYQ = {"URL": "https://a.invalid", "TOKEN": TOKEN}

    assert [message.id for message in run_checks(tags=["delayq"])] == ["delayq.W001"]
