"""`delayq restore` asks Redis for each job, and does not take a sound checkpoint's word."""

from unittest.mock import patch

from django_delayq.broker import EventStream, get_server
from django_delayq.engine.recovery import missing_jobs
from tests.broker.looking import BASE, depths, listed
from tests.db.helpers import delayq, hour, timers, with_databases
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, dead_letter, store_events

pytestmark = with_databases


def test_jobs_that_left_redis_without_a_trace_come_back(records_on_each_database, redis):
    dead = dead_letter(echo)
    gone, kept = echo.using(at=hour(1)).enqueue_many([(), ()])
    store_events()
    for job, index in ((dead, "dead"), (gone, "scheduled:0")):
        token = job.id.partition(".")[2]
        redis.client.hdel(BASE + "jobs", token), redis.client.zrem(BASE + index, token)
        redis.client.zincrby(BASE + "tasks", -1, echo.name)

    assert "would restore 1 unfinished job, 1 dead letter." in delayq("restore", "--dry-run")
    assert "restored 1 unfinished job, 1 dead letter." in delayq("restore")

    assert (timers().keys(), listed("dead")) == ({gone.id, kept.id}, [dead])


def test_a_job_that_ends_during_the_comparison_is_not_taken_for_lost():
    echo.enqueue()
    worker, ask = HandWorker(), missing_jobs._held

    def finish_first(*arguments):
        worker.run_all()
        return ask(*arguments)

    with patch.object(missing_jobs, "_held", finish_first):
        assert missing_jobs.add_to_lost(EventStream(get_server(), "default")) == 0

    assert ("Nothing to restore" in delayq("restore"), depths()) == (True, {})
