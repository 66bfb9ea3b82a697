"""A lock holds through a restore and a rebuild."""

import pytest

from tests.broker.clock import Clock
from tests.broker.looking import BASE, depths, ids
from tests.broker.lua.test_limit_recovery import LEASE, flush
from tests.db.helpers import with_databases
from tests.engine.test_evictions import damage, recover
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, enqueue_locked, store_events

pytestmark = with_databases


@pytest.fixture
def jobs(redis):
    """Three with one lock: the first is running, and the others wait for it."""
    return [enqueue_locked(echo, 7) for _ in range(3)]


@pytest.fixture
def holder(jobs):
    [running] = HandWorker().claim(3)
    store_events()
    assert damage() == []
    return running


@pytest.mark.parametrize("lost", ["everything", "jobs"])
def test_restored_jobs_wait_until_a_forgotten_attempt_must_have_stopped(
    redis, jobs, holder, monkeypatch, lost
):
    if lost == "everything":
        flush(redis.client)
    else:
        redis.client.delete(BASE + lost)
        assert damage()

    recover()

    worker, clock = HandWorker(), Clock(redis.client, monkeypatch)
    clock.advance(1)
    assert (worker.claim(3), depths()) == ([], {"waiting": 3})
    clock.advance(LEASE)
    assert ids(worker.run_all()) == ids(jobs)


@pytest.mark.parametrize("lost", ["scheduled:0", "lanes"])
def test_a_rebuild_brings_the_waiters_back_behind_the_running_job(redis, jobs, holder, lost):
    assert redis.client.delete(BASE + lost)
    assert damage()

    recover()

    worker = HandWorker()
    assert (worker.claim(3), depths(), damage()) == ([], {"running": 1, "waiting": 2}, [])
    worker.succeed(holder)
    assert ids(worker.run_all()) == ids(jobs[1:])
