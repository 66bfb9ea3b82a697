"""What commits before a job's due time wins, although its caller never sends it."""

import pytest
import redis
from django.db import connections

from django_delayq.broker import Reschedule, Target, get_store
from django_delayq.core.time_values import When
from tests.db.helpers import unsent
from tests.project import troubles
from tests.project.tasks import echo, mark
from tests.support.waiting import wait_for
from tests.tools.benchmarks.scale.slow_proxy import slow_proxy
from tests.worker.helpers import wait_for_entries, wait_for_result, wait_until_serving
from tests.worker.supervisor.test_relay import UNCHECKED, down, frozen

# The supervisor's rounds would otherwise often be in time.
NO_ROUNDS = {
    "DELAYQ_TEST_JAM": "django_delayq.worker.supervisor.outbox_relay.OutboxRelay._relay_queues"
}


@pytest.mark.postgres
@pytest.mark.mysql
def test_a_cancel_a_reschedule_and_a_replacement_win_in_each_database(manage, journal):
    troubles.open_gate("jam")
    manage("runqueue", "--queues", "default", environment=NO_ROUNDS)
    wait_until_serving()
    wait_for_entries(journal, "jammed", len(connections.all()))

    # Twice, since a later read of PostgreSQL's outbox starts where the last one ended.
    for alias in [*connections, "postgres"]:
        task = mark.using(delay=3600, database=alias)
        cancelled, moved = task.enqueue_many([("cancelled",), ("moved",)])
        replaced = task.using(key="key").enqueue("replaced")
        with unsent(alias):
            cancelled.cancel(database=alias)
            moved.reschedule(delay=3600, database=alias)
            task.using(key="key").enqueue("replacement")

        # Straight in Redis, so that they fall due after the commit however slow this machine is.
        for job in (cancelled, moved, replaced):
            assert (
                get_store("default").apply(Reschedule(Target(job.id[-20:]), When(0.05)))
                == "applied"
            )
        wait_for_result(echo.using(delay=0.05).enqueue())

        states = [(job.state, job.attempts) for job in (cancelled, moved, replaced)]
        assert states == [("cancelled", 0), ("scheduled", 0), ("cancelled", 0)]
        assert journal.labels() == []


@pytest.mark.parametrize("outage", [down, frozen])
def test_timers_start_with_an_error_logged_while_the_database_is_away(
    manage, configure, postgres_server, outage
):
    configure(OUTBOX=["postgres"], AUDIT="off")
    worker = manage("runqueue", "--queues", "default")
    wait_for_result(echo.using(delay=0.01).enqueue())
    assert UNCHECKED not in worker.output
    connections["postgres"].close()

    with outage(postgres_server):
        for _ in range(3):
            job = echo.using(delay=0.01).enqueue()
            worker.wait_for_output(f"{job.id}: attempt 1 succeeded")

    assert worker.output.count(f"ERROR   {UNCHECKED}") == 1


def test_jobs_run_and_callers_get_through_with_a_distant_redis(
    manage, configure, redis_server, journal
):
    with slow_proxy(redis_server.port, 0.6) as url:
        with redis.Redis.from_url(url, socket_timeout=30) as client:
            client.ping()
        configure(URL=url)
        worker = manage("runqueue", "--queues", "default")
        mark.enqueue("at once")
        mark.using(key=1, delay=3600).enqueue("timer")
        assert mark.by_key(1).reschedule(delay=0.1) == "applied"

        wait_for(lambda: len(journal.labels()) == 2, 60)
        worker.kill()
