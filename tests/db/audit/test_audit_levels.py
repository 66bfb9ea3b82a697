"""A task's own audit level, and records that stay true whatever becomes of the settings."""

import pytest

from django_delayq import InvalidOption, get_queue
from django_delayq.models import JobRecord
from django_delayq.worker.runtime.db_connections import uses_database
from tests.broker.looking import depths, listed
from tests.db.helpers import delayq, hour, timers, with_databases
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, dead_letter, declare_task, store_events

pytestmark = with_databases

LEVELS = ["all", "failures", "off"]


def recorded():
    store_events()
    return dict(JobRecord.objects.values_list("pk", "state"))


@pytest.mark.parametrize("setting", LEVELS)
@pytest.mark.parametrize("own", LEVELS)
def test_a_tasks_own_level_decides_what_is_recorded_and_restored(configure, redis, setting, own):
    configure(AUDIT=setting)
    task = declare_task(audit=own)
    done = task.enqueue()
    HandWorker().run_all()
    dead, timer = dead_letter(task), task.using(at=hour(1)).enqueue()
    states = {dead.id: "dead", done.id: "succeeded", timer.id: "scheduled"}
    expected = dict(list(states.items())[: {"all": 3, "failures": 1, "off": 0}[own]])

    assert recorded() == expected
    redis.flush()
    delayq("restore")

    assert depths() == {state: 1 for state in expected.values() if state != "succeeded"}
    assert own != "all" or done.state == "succeeded"


@pytest.mark.postgres  # A second database must not cost a query.
def test_a_task_below_all_is_enqueued_without_a_query(django_assert_num_queries):
    task = declare_task(audit="failures")

    with django_assert_num_queries(0):
        task.enqueue(), task.enqueue_many([()] * 2)

    assert depths() == {"ready": 3}


def test_one_audited_task_makes_a_lean_worker_use_the_database(configure):
    configure(AUDIT="off", OUTBOX=False)
    assert not uses_database()

    declare_task(audit="failures")

    assert uses_database()


@pytest.mark.parametrize("value", ["al", True, ["all"]])
def test_a_level_that_does_not_exist_is_refused(value):
    with pytest.raises(InvalidOption, match="audit cannot be"):
        declare_task(audit=value)


@pytest.mark.parametrize(("usual", "lower"), [("all", "failures"), ("all", "off"), LEVELS[1:]])
def test_a_job_that_ends_while_audit_is_lowered_is_not_revived(configure, redis, usual, lower):
    configure(AUDIT=usual)
    retried, plain = echo.enqueue(), echo.enqueue()
    worker = HandWorker()
    worker.retry(*worker.claim())
    store_events()

    configure(AUDIT=lower)
    later = echo.enqueue()
    assert len(HandWorker().run_all()) == 3
    configure(AUDIT=usual)
    records = recorded()
    redis.flush()
    delayq("restore")

    assert (depths(), records[retried.id], later.id in records) == ({}, "succeeded", False)
    assert (plain.id in records) == (usual == "all")


def test_a_stream_at_its_cap_neither_revives_nor_loses_a_job(configure, redis):
    configure(AUDIT_BACKLOG=2)
    echo.enqueue_many([()] * 5)
    HandWorker().run_all()
    dead, timer = dead_letter(echo), echo.using(at=hour(1)).enqueue()
    assert get_queue().stats().dropped_events == 0
    store_events()
    redis.flush()

    delayq("restore")

    assert (listed("ready"), listed("dead"), timers()) == ([], [dead], {timer.id: hour(1)})


def test_a_record_that_an_earlier_release_wrote_of_a_lean_job_revives_nothing(redis):
    echo.enqueue()
    store_events()
    JobRecord.objects.update(extras='{"due": 1, "audit": 0}')
    redis.flush()

    delayq("restore")

    assert depths() == {}
