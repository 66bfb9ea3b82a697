import pytest
from django.db import connections, transaction
from django.db.models import F
from django.test.utils import CaptureQueriesContext

from django_delayq.broker import get_server, jobs_of
from django_delayq.db.outbox import listing, relay, stats
from django_delayq.db.outbox.stats import OutboxStats
from django_delayq.models import OutboxRow
from tests.db.helpers import relay_all, rows, unsent, with_databases
from tests.project.tasks import echo, mark_mail

pytestmark = with_databases

NOTHING = OutboxStats(0, False, None, 0)


def add_sent(alias, count=1):
    for _ in range(count):
        with transaction.atomic(alias):
            echo.using(database=alias).enqueue()


def add_unsent(alias, count=1):
    with unsent(alias):
        return [echo.using(database=alias).enqueue().id for _ in range(count)]


def pending():
    return [job.id for job in jobs_of(listing.jobs(["default"], {}, get_server()))][::-1]


@pytest.fixture
def small_window(monkeypatch):
    monkeypatch.setattr(stats, "_WINDOW", 3)


def test_only_rows_that_redis_has_not_got_count(each_database):
    table = OutboxRow.objects.using(each_database)
    add_sent(each_database, 2)
    table.update(called=F("called") - 3600 * 10**6)
    assert (rows(each_database), stats.outbox_stats("default")) == (2, NOTHING)

    waiting = add_unsent(each_database, 3)
    table.update(called=F("called") - 600 * 10**6)
    with unsent(each_database):
        mark_mail.using(database=each_database).enqueue("in another queue")

    assert stats.outbox_stats("default") == (3, False, pytest.approx(660, abs=61), 0)
    assert pending() == waiting
    relay_all()
    assert (stats.outbox_stats("default"), pending()) == (NOTHING, [])


@pytest.mark.postgres
@pytest.mark.mysql
def test_the_databases_are_taken_together_oldest_first():
    waiting = [add_unsent(alias)[0] for alias in ("mysql", "default", "postgres", "mysql")]

    assert stats.outbox_stats("default").unsent == 4
    assert pending() == waiting


def test_a_row_that_cannot_be_read_is_counted_but_is_no_job(each_database):
    add_unsent(each_database)
    OutboxRow.objects.using(each_database).update(body='{"format": 2}')
    add_unsent(each_database)
    relay_all()

    backlog = stats.outbox_stats("default")
    assert (backlog.unsent, backlog.unreadable) == (1, 1)
    assert pending() == []


def test_more_rows_cost_no_more_queries(each_database, small_window):
    def look():
        with CaptureQueriesContext(connections[each_database]) as queries:
            return stats.outbox_stats("default")[:2], len(queries)

    add_unsent(each_database, 6)
    look()
    found, cost = look()
    add_unsent(each_database, 30)

    assert (found, look()) == ((6, False), ((6, True), cost))


def test_rows_that_await_their_audit_do_not_hide_a_new_outage(small_window):
    add_sent("default", 8)
    waiting = add_unsent("default", 2)

    assert (stats.outbox_stats("default")[:2], pending()) == ((2, True), waiting)


def test_a_row_marked_as_sent_counts_once_redis_has_lost_it(
    each_database, redis, small_window, monkeypatch
):
    monkeypatch.setattr(relay, "_PAGE", 4)
    add_sent(each_database, 4)
    relay_all(recheck_sent=False)
    assert stats.outbox_stats("default") == NOTHING

    redis.flush()

    assert stats.outbox_stats("default")[:2] == (3, True)


def test_without_redis_every_row_without_a_mark_counts(each_database, own_redis):
    server = own_redis()
    add_sent(each_database)
    OutboxRow.objects.using(each_database).update(sent=1)
    server.kill()
    add_unsent(each_database, 2)

    assert stats.outbox_stats("default").unsent == 2


def test_the_callers_own_open_transaction_is_no_backlog(each_database):
    with transaction.atomic(each_database):
        echo.using(database=each_database).enqueue()

        assert stats.outbox_stats("default") == NOTHING
