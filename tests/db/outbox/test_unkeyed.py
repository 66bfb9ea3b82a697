"""Jobs without a key that are enqueued outside a transaction."""

import pytest
from django.db import connections
from django.test.utils import CaptureQueriesContext

from django_delayq.broker import EventStream, get_server
from django_delayq.db.audit.consumer import store_pending
from django_delayq.db.outbox import table
from django_delayq.engine.recovery.restore import restore_queue
from tests.broker.looking import depths, drain, ids
from tests.db.helpers import catch_up, relay_all, rows, with_databases
from tests.project.tasks import echo
from tests.support.claiming import HandWorker

pytestmark = with_databases


def statements(call):
    echo.enqueue()
    with CaptureQueriesContext(connections["default"]) as queries:
        call()
    return [query["sql"].split()[0] for query in queries]


def test_they_outlive_a_redis_that_is_emptied_before_any_worker_runs(redis, each_database):
    task = echo.using(database=each_database)
    jobs = [task.enqueue(), *task.enqueue_many([(number,) for number in range(250)])]
    assert depths()["ready"] == 251

    redis.flush()
    catch_up()

    assert sorted(ids(drain(HandWorker()))) == ids(jobs)


@pytest.mark.postgres  # A second database must not cost a query.
def test_one_statement_serves_an_enqueue_or_a_thousand():
    assert statements(echo.enqueue) == ["INSERT"]
    assert statements(lambda: echo.enqueue_many([()] * 1000)) == ["INSERT"]
    assert depths()["ready"] == 1003


@pytest.mark.postgres  # A second database must not cost a query.
@pytest.mark.parametrize("level", ["failures", "off"])
def test_below_audit_all_they_make_no_query(configure, level):
    configure(AUDIT=level)

    assert statements(echo.enqueue) == []


def test_a_slow_caller_does_not_revive_a_job_that_has_run_before_a_loss(redis, monkeypatch):
    def add_and_stall(alias, new_rows):
        add(alias, new_rows)
        relay_all()
        worker = HandWorker()
        worker.succeed(*worker.claim())
        store_pending(EventStream(get_server(), "default"))
        redis.flush()

    add = table.add
    monkeypatch.setattr(table, "add", add_and_stall)

    job = echo.enqueue()
    restore_queue(EventStream(get_server(), "default"))

    assert (job.state, depths(), rows()) == ("succeeded", {}, 0)
