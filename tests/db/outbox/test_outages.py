"""While the database is up, no trouble of Redis's fails a caller."""

import signal
import time
from contextlib import suppress

import pytest
from django.db import connections, transaction
from django.db.transaction import TransactionManagementError

from django_delayq import BrokerUnavailable, JobNotFound, get_job
from django_delayq.broker import Client, get_server
from django_delayq.db.outbox import table
from tests.broker.looking import depths, drain, ids
from tests.db.helpers import hour, relay_all, rows, timers, unsent, with_databases
from tests.project.tasks import echo, mark
from tests.support.claiming import HandWorker, store_events
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for

pytestmark = with_databases


@pytest.fixture
def proxy(redis_server, configure):
    with Proxy(redis_server.port) as proxy:
        configure(URL=proxy.url)
        yield proxy


@pytest.fixture
def postgres_down(postgres_server):
    postgres_server.stop()
    yield
    postgres_server.start()
    connections["postgres"].close()


def check_out():
    with transaction.atomic():
        inside = echo.using(key="inside", at=hour(1)).enqueue()
    later = echo.using(at=hour(1))
    return [
        inside,
        later.enqueue(),
        later.using(key="outside").enqueue(),
        *later.enqueue_many([()]),
    ]


@pytest.mark.parametrize("trouble", ["stopped", "full", "replica", "frozen"])
def test_checkout_succeeds_and_its_jobs_follow_once(own_redis, caplog, trouble):
    server = own_redis()
    echo.enqueue().cancel()
    begin, end = {
        "stopped": (server.stop, server.start),
        "full": [lambda n=n: server.client.config_set("maxmemory", n) for n in (1, 0)],
        "replica": (
            lambda: server.client.replicaof("127.0.0.1", str(server.port)),
            lambda: server.client.replicaof("no", "one"),
        ),
        "frozen": [
            lambda n=n: server.process.send_signal(n) for n in (signal.SIGSTOP, signal.SIGCONT)
        ],
    }[trouble]

    begin()
    jobs = check_out()
    assert {job.state for job in jobs} == {"pending"}
    assert jobs[0].reschedule(at=hour(2)) == echo.by_key("outside").cancel() == "pending"
    assert caplog.text.count("Operations wait in the outbox") == 1
    end()
    relay_all()

    assert timers() == {jobs[0].id: hour(2), jobs[1].id: hour(1), jobs[3].id: hour(1)}


def test_only_the_first_call_waits_for_a_silent_redis_and_calls_resume_by_themselves(
    proxy, monkeypatch
):
    echo.enqueue()
    waits, call = [], Client._call

    def watched(link, *arguments):
        if not get_server().breaker.is_open("default"):
            waits.append(link._connection.socket_timeout)
        return call(link, *arguments)

    monkeypatch.setattr(Client, "_call", watched)
    proxy.black_hole()
    check_out(), check_out()
    assert waits == [1]

    proxy.heal()
    wait_for(lambda: echo.by_key("nobody").cancel() == "not_found")


def test_an_enqueue_that_gave_up_on_its_reply_makes_one_job_even_if_that_has_ended(
    proxy, configure, redis
):
    configure(AUDIT="off")
    echo.enqueue().cancel()
    proxy.withhold_reply(lambda request: b"unanswered" in request)
    job, worker = echo.enqueue("unanswered"), HandWorker()
    wait_for(lambda: not get_server().breaker.is_open("default"))
    worker.succeed(*worker.claim())
    assert redis.client.delete(f"delayq:{{default}}:finished:{job.id.partition('.')[2]}")
    next_job = echo.enqueue()

    assert relay_all() == 1

    assert ids(drain(worker)) == [next_job.id]


def test_a_write_that_reaches_redis_after_its_row_adds_nothing(proxy, configure):
    configure(AUDIT="failures")
    echo.enqueue().cancel()
    proxy.black_hole()
    job = echo.enqueue()
    proxy.heal()
    [row] = table.OutboxTable("default", "default").latest(job.id[-4:], 1)
    relay_all()
    worker = HandWorker()
    worker.succeed(*worker.claim())

    sender, number = row.operation.write_id
    Client(get_server(), sender).run(
        "enqueue", "default", number, *row.operation.command.arguments()
    )

    assert depths() == {}


@pytest.mark.parametrize("trouble", ["stopped", "full"])
def test_enqueues_that_redis_plainly_refused_leave_no_lasting_receipts(own_redis, trouble):
    server = own_redis()
    if trouble == "stopped":
        server.stop()
    else:
        server.client.config_set("maxmemory", 1)
    for _ in range(20):
        echo.enqueue()
    if trouble == "stopped":
        server.start()
    server.client.config_set("maxmemory", 0)

    assert relay_all() == 20
    assert server.client.keys("*:receipt:*") == []


def test_a_full_redis_still_takes_cancels_moves_and_replacements(redis):
    _, moved, _ = (echo.using(key=key, at=hour(1)).enqueue() for key in "abc")
    redis.fill_up()

    assert echo.by_key("a").cancel() == echo.by_key("b").reschedule(at=hour(2)) == "applied"
    replacement = echo.using(key="c", at=hour(3)).enqueue()
    held_back = echo.using(key="d").enqueue()
    store_events()

    assert (relay_all(), held_back.state) == (0, "pending")
    assert timers() == {moved.id: hour(2), replacement.id: hour(3)}


def test_a_job_that_waits_for_room_holds_back_its_own_operations_and_no_other_tasks(redis):
    echo.using(key=7, at=hour(1)).enqueue()
    redis.fill_up()
    keyed, (plain, _) = mark.using(key=7).enqueue("a"), mark.enqueue_many([("b",), ("c",)])

    assert mark.by_key(7).reschedule(at=hour(2)) == plain.reschedule(at=hour(3)) == "pending"
    assert echo.by_key(7).cancel() == "applied"
    redis.come_back()
    relay_all()
    assert timers() == {keyed.id: hour(2), plain.id: hour(3)}


def test_a_password_that_is_refused_loses_nothing_and_is_named(own_redis, caplog):
    own_redis("--requirepass", "secret")

    assert (echo.enqueue().state, rows()) == ("pending", 1)
    assert "refused the user name or password" in caplog.text


def test_with_both_stores_down_the_caller_hears_of_both(redis, postgres_down):
    task = echo.using(database="postgres")
    redis.go_down()

    for call in (task.enqueue, task.using(key=7).enqueue):
        with pytest.raises(BrokerUnavailable, match=r"not serving.* outbox .*'postgres'"):
            call()


def test_with_the_database_down_calls_go_straight_to_redis(postgres_down, caplog):
    job = echo.using(database="postgres", key=7, at=hour(1)).enqueue()

    assert echo.by_key(7).reschedule(at=hour(2), database="postgres") == "applied"
    assert timers() == {job.id: hour(2)}
    assert "go straight to Redis" in caplog.text


def test_another_database_that_is_down_holds_nothing_up(
    postgres_down, records_on_postgres, configure, caplog
):
    configure(OUTBOX=["default", "postgres"])
    with transaction.atomic():
        job = echo.using(key=7).enqueue()

    assert (job.state, job.cancel()) == ("ready", "applied")
    assert "Cannot read the outbox of the database 'postgres'" in caplog.text


def test_a_broken_transaction_does_not_hide_the_outbox_from_later_calls():
    with unsent():
        job = echo.enqueue()
    with transaction.atomic(), suppress(JobNotFound, TransactionManagementError):
        transaction.set_rollback(True)
        get_job(job.id)

    assert get_job(job.id).state == "pending"


def test_a_connection_that_the_database_dropped_is_no_outage(postgres_server, caplog):
    echo.by_key(7).cancel(database="postgres")
    postgres_server.stop(), postgres_server.start()

    assert echo.by_key(7).cancel(database="postgres") == "not_found"
    assert (rows("postgres"), caplog.text) == (2, "")


def test_a_row_whose_commit_went_unanswered_is_not_applied_twice(monkeypatch):
    add = table.add

    def add_and_fail(alias, new_rows):
        add(alias, new_rows)
        raise ConnectionError

    with monkeypatch.context() as patch:
        patch.setattr(table, "add", add_and_fail)
        assert echo.by_key(7).cancel() == "not_found"
        job = echo.using(key=7, at=hour(1)).enqueue()
        assert job.reschedule(at=hour(2)) == "applied"

    relay_all()

    assert (rows(), timers()) == (3, {job.id: hour(2)})


def test_a_wrong_local_clock_does_not_bend_a_delay_once_redis_has_been_seen(redis, monkeypatch):
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() - 300)
    echo.enqueue()

    with redis.down(), unsent():
        job = echo.using(delay=3600).enqueue()
    relay_all()

    assert 3500 < job.due_at.timestamp() - real() < 3601
