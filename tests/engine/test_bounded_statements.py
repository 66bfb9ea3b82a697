"""No statement of a recovery takes longer for there being more jobs."""

from unittest.mock import patch

import pytest
from django.db import connections

from django_delayq.db.audit import lost_jobs, paging
from django_delayq.models import LostJob
from tests.db.helpers import catch_up, delayq, hour, timers, with_databases
from tests.project.tasks import echo
from tests.support.claiming import store_events

pytestmark = with_databases


@pytest.fixture(autouse=True)
def _small_pages(monkeypatch):
    monkeypatch.setattr(paging, "SIZE", 10)


@pytest.mark.parametrize("loss", ["flush", "setback"])
def test_no_statement_touches_all_the_lost_jobs(records_on_postgres, redis, loss):
    store_events()
    lose = redis.flush if loss == "flush" else redis.snapshot()
    echo.using(at=hour(1)).enqueue_many([()] * 250)
    store_events()
    lose()
    sizes = []

    def measure(execute, sql, parameters, many, context):
        result = execute(sql, parameters, many, context)
        if "lostjob" in sql:
            assert "COUNT(" not in sql
            sizes.append(context["cursor"].rowcount)
        return result

    with connections["postgres"].execute_wrapper(measure):
        store_events(), delayq("stats"), delayq("restore", "--dry-run")
        assert max(sizes) == 10
    delayq("restore")

    assert len(timers()) == 250


@pytest.mark.parametrize("loss", ["flush", "setback"])
def test_a_crash_while_a_loss_is_noted_voids_no_cancel(records_on_each_database, redis, loss):
    store_events()
    lose = redis.flush if loss == "flush" else redis.snapshot()
    jobs = [echo.using(key=key, at=hour(1)).enqueue() for key in range(15)]
    store_events()
    lose()
    first_page = iter([lost_jobs.add])
    crash = patch.object(lost_jobs, "add", lambda *args, **how: next(first_page)(*args, **how))
    with crash, pytest.raises(StopIteration):
        store_events()
    assert LostJob.objects.count() == 10

    echo.by_key(0).cancel(), echo.by_key(14).cancel()
    catch_up(), delayq("restore")

    assert list(timers()) == [job.id for job in jobs[1:14]]
