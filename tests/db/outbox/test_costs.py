"""What a call reads and sends does not grow with the rows beside it, or with those before it."""

import threading
from functools import partial

import pytest
from django.db import connections
from django.db.models import F

from django_delayq.db import sql
from django_delayq.db.outbox import relay, table
from django_delayq.db.outbox.operations import Row
from django_delayq.db.outbox.stats import outbox_stats
from django_delayq.models import OutboxRow
from django_delayq.worker.supervisor import outbox_relay
from tests.broker.looking import commands_run
from tests.db.helpers import hour, timers, unsent, with_databases
from tests.project.tasks import echo
from tests.support.claiming import store_events
from tests.support.waiting import wait_for

pytestmark = [with_databases, pytest.mark.whole_server]

BACKLOG = 10_000


def pile_up(alias, queue, *, is_change):
    values = {"prefix": "delayq", "database": alias, "queue": queue, "is_change": is_change}
    OutboxRow.objects.using(alias).bulk_create(
        (
            OutboxRow(token=f"{number:020}", group=f"{number:04x}", called=0, body="", **values)
            for number in range(BACKLOG)
        ),
        batch_size=2000,
    )


def rows_read(alias, work):
    """By the database's own count. SQLite has none, so ten of its instructions count as a row."""
    database = connections[alias]
    database.ensure_connection()
    if database.vendor == "sqlite":
        steps = []
        database.connection.set_progress_handler(lambda: steps.append(1), 10)
        work()
        database.connection.set_progress_handler(None, 0)
        return len(steps)

    def so_far():
        with database.cursor() as cursor:
            if database.vendor == "mysql":
                cursor.execute("SHOW SESSION STATUS LIKE 'Handler_read%%'")
                return sum(int(value) for _, value in cursor.fetchall())
            cursor.execute("SELECT pg_stat_force_next_flush()")
            cursor.execute(
                "SELECT SUM(pg_stat_get_tuples_returned(oid)) FROM pg_class "
                "WHERE relname ~ 'delayq_outbox(_|row)'"
            )
            return int(cursor.fetchone()[0])

    before = so_far()
    work()
    return so_far() - before


@pytest.mark.parametrize(
    "alias", ["default", "postgres", "postgres, analyzed", "postgres, outdated", "mysql"]
)
def test_a_backlog_is_not_read_for_another_queue_nor_for_its_own_timers(alias):
    alias, _, statistics = alias.partition(", ")
    if statistics == "outdated":
        pile_up(alias, "default", is_change=True)
        connections[alias].cursor().execute("ANALYZE django_delayq_outboxrow")
        connections[alias].cursor().execute("TRUNCATE django_delayq_outboxrow")
    pile_up(alias, "mail", is_change=True)
    pile_up(alias, "orders", is_change=False)
    if statistics == "analyzed":
        connections[alias].cursor().execute("ANALYZE django_delayq_outboxrow")
    with unsent(alias):
        jobs = [echo.using(key=key, at=hour(1), database=alias).enqueue() for key in "ab"]

    def serve():
        assert sql.fetch_columns(
            alias, [table.count_column(alias, "default", 100, sent_too=True)]
        ) == [2]
        assert outbox_stats("default").unsent == 2
        relay.relay_changes(alias, "default", None)
        relay.relay_changes(alias, "orders", None)
        relay.relay(alias, "default", recheck_sent=True)
        relay.relay(alias, "default", recheck_sent=False)
        echo.using(queue="orders", database=alias).enqueue()
        assert not table.checkpoint_if_alone(Row("none", alias, "zzzz", 0, None), "default")
        store_events()

    assert rows_read(alias, serve) < BACKLOG / 10
    assert timers() == dict.fromkeys([job.id for job in jobs], hour(1))


@pytest.mark.postgres
def test_a_key_that_was_once_busy_is_not_looked_for_in_the_whole_backlog():
    pile_up("postgres", "default", is_change=True)
    OutboxRow.objects.using("postgres").update(group="zzzz")
    connections["postgres"].cursor().execute("ANALYZE django_delayq_outboxrow")
    connections["postgres"].cursor().execute("TRUNCATE django_delayq_outboxrow")
    pile_up("postgres", "default", is_change=True)
    look = partial(table.checkpoint_if_alone, Row("none", "postgres", "zzzz", 0, None), "default")

    assert rows_read("postgres", look) < 10


def test_a_queue_is_relayed_while_another_works_off_its_backlog(monkeypatch):
    began, released = threading.Event(), threading.Event()

    def slow_for_mail(alias, queue, *, recheck_sent):
        if queue == "default":
            return relay.relay(alias, queue, recheck_sent=recheck_sent)
        began.set()
        released.wait(60)
        return relay.Relayed()

    monkeypatch.setattr(outbox_relay, "relay", slow_for_mail)
    monkeypatch.setattr(outbox_relay, "_EVERY", 0.05)
    with unsent():
        for _ in range(outbox_relay._BACKLOG):
            echo.using(queue="mail").enqueue()
    running = outbox_relay.OutboxRelay(["mail", "default"], "default")
    running.start()
    try:
        assert began.wait(30)
        with unsent():
            job = echo.using(at=hour(1)).enqueue()

        wait_for(lambda: job.id in timers())
    finally:
        running.close()
        released.set()
        wait_for(lambda: not any("delayq-relay" in each.name for each in threading.enumerate()))


def test_a_backlog_is_paged_through_once(each_database):
    pile_up(each_database, "default", is_change=True)
    rows = OutboxRow.objects.using(each_database)
    rows.filter(token__lt=f"{BACKLOG // 2:020}").update(sent=F("id"))
    own, found = table.OutboxTable(each_database, "default"), []

    def page_through():
        found.extend(relay._pages(lambda after: own.entries(after, 500, sent_too=True)))
        found.extend(relay._pages(lambda after: own.changes(after, 500, None)[0]))

    assert rows_read(each_database, page_through) < 6 * BACKLOG
    assert sum(map(len, found)) == 1.5 * BACKLOG


@pytest.mark.parametrize("options", [{}, {"key": 7, "at": hour(2)}])
def test_a_new_job_takes_redis_few_commands(redis, options):
    echo.enqueue(), echo.using(at=hour(1)).enqueue()
    before = sum(commands_run(redis.client).values())

    echo.using(**options).enqueue()

    assert sum(commands_run(redis.client).values()) - before <= 21


def test_replacing_a_large_job_sends_each_version_about_once(each_database, redis):
    task, size = echo.using(key=7, at=hour(1), database=each_database), 200_000
    before = redis.client.info("stats")["total_net_input_bytes"]

    jobs = [task.enqueue("x" * size) for _ in range(20)]

    assert redis.client.info("stats")["total_net_input_bytes"] - before < 30 * size
    assert timers() == {jobs[-1].id: hour(1)}


@pytest.mark.postgres
def test_beside_a_long_transaction_each_call_and_each_timer_costs_the_same(other_postgres):
    task, since = echo.using(key=7, at=hour(1), database="postgres"), None

    def replace_twenty_times():
        nonlocal since
        for _ in range(20):
            task.enqueue()
            since = relay.relay_changes("postgres", "default", since).since
        store_events()

    with other_postgres() as other:
        other.cursor().execute("BEGIN; SELECT txid_current()")
    # It would rather read so small a table.
    connections["postgres"].cursor().execute("SET enable_seqscan = off")
    costs = [rows_read("postgres", replace_twenty_times) for _ in range(10)]
    connections["postgres"].close()

    assert costs[-1] <= 1.2 * costs[2], costs


@pytest.mark.postgres
@pytest.mark.parametrize("sender", ["a caller", "a timer"])
def test_a_row_that_a_long_transaction_commits_at_last_is_not_passed_over(other_postgres, sender):
    task, since = echo.using(key=7, at=hour(1), database="postgres"), None
    long_transaction = unsent("postgres")
    with other_postgres():
        long_transaction.__enter__()
        echo.by_key(7).cancel(database="postgres")
    for _ in range(20):
        task.enqueue()
        since = relay.relay_changes("postgres", "default", since).since
    with other_postgres():
        long_transaction.__exit__(None, None, None)

    if sender == "a timer":
        relay.relay_changes("postgres", "default", since)
    else:
        assert echo.by_key(7).reschedule(at=hour(2), database="postgres") == "not_found"

    assert timers() == {}


@pytest.mark.postgres
def test_a_busy_key_keeps_its_order_through_a_flush(redis):
    task = echo.using(key=7, database="postgres")
    jobs = [task.using(at=hour(number)).enqueue() for number in range(20)]
    redis.flush()

    assert echo.by_key(7).reschedule(at=hour(99), database="postgres") == "applied"
    assert timers() == {jobs[-1].id: hour(99)}


def test_an_idle_relay_makes_one_query_for_its_queues_and_the_erasures(django_assert_num_queries):
    idle = outbox_relay.OutboxRelay(["mail", "default"], "default")
    idle.run_once()

    with django_assert_num_queries(1):
        idle.run_once()
