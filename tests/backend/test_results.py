import sys

import pytest
from django.db import OperationalError, connection

from django_delayq import JobFailed, get_job
from django_delayq.core.job import EventKind, Settlement
from django_delayq.exceptions import WorkerLost
from django_delayq.worker.execution import outcomes
from tests.backend.conftest import Worker
from tests.backend.framework import Status, exceptions, task_backends
from tests.project import tasks
from tests.support.claiming import declare_task, store_events

pytestmark = pytest.mark.django_db(transaction=True)


def fresh(result):
    return result.task.get_result(result.id)


def last_lines(result):
    return [error.traceback.splitlines()[-1] for error in result.errors]


def test_a_result_follows_its_job(jobs, worker):
    result = jobs.add.enqueue(1, second=2)
    [job] = worker.claim()

    result.refresh()
    started_at = result.started_at
    assert (result.status, result.worker_ids) == (Status.RUNNING, [worker.owner])
    assert result.finished_at is None
    with pytest.raises(ValueError, match="not finished"):
        _ = result.return_value

    worker.run(job)
    result.refresh()
    assert (result.status, result.return_value, result.errors) == (Status.SUCCESSFUL, 3, [])
    assert result.started_at == result.last_attempted_at == started_at
    assert result.enqueued_at <= result.started_at <= result.finished_at
    assert fresh(result) == result
    assert get_job(result.id).result() == 3


def test_a_task_that_raises_has_failed_and_is_not_retried(jobs, worker):
    result = jobs.explode.enqueue("no stock")

    assert worker.run() == "dead"

    result.refresh()
    [error] = result.errors
    assert (result.status, result.attempts) == (Status.FAILED, 1)
    assert (error.exception_class_path, error.exception_class) == (
        "builtins.ValueError",
        ValueError,
    )
    assert "in explode\n" in error.traceback
    assert error.traceback.endswith("ValueError: no stock\n")
    assert result.finished_at >= result.started_at


def test_a_job_is_ready_between_retries_and_keeps_every_attempt(jobs, worker):
    result, second = jobs.flaky.enqueue(3), Worker()
    worker.run()

    result.refresh()
    assert (result.status, result.attempts, result.finished_at) == (Status.READY, 1, None)
    first_start = result.started_at

    # One attempt is in the records, and the others only in the stream.
    store_events()
    second.run()
    worker.run()
    result.refresh()
    errors = ["ConnectionError: attempt 1 failed", "ConnectionError: attempt 2 failed"]
    assert last_lines(result) == errors
    assert result.worker_ids == [worker.owner, second.owner, worker.owner]
    assert first_start == result.started_at < result.last_attempted_at <= result.finished_at
    assert result.return_value == {
        "ids": [result.id, result.id],
        "attempt": 3,
        "status": "RUNNING",
        "call": [[3], {}],
        "errors": errors,
        "workers": result.worker_ids,
    }


def test_the_record_answers_once_redis_has_forgotten_the_job(jobs, worker, redis_server):
    result = jobs.flaky.using(priority=4).enqueue(succeed_on=2)
    worker.run()
    worker.run()
    before = fresh(result)

    store_events()
    redis_server.client.flushall()

    assert fresh(result) == before
    assert (before.kwargs, before.task.priority, before.attempts) == ({"succeed_on": 2}, 4, 2)
    assert (before.return_value["attempt"], len(before.errors)) == (2, 1)


def test_a_jobs_events_are_found_behind_many_others(jobs, worker):
    result = jobs.add.enqueue(1, 2)
    [job] = worker.claim()
    tasks.echo.using(delay=60).enqueue_many([()] * 1000)
    worker.run(job)

    assert (fresh(result).args, fresh(result).worker_ids) == ([1, 2], [worker.owner])


@pytest.mark.parametrize("audit", ["failures", "off"])
def test_with_less_audit_a_result_has_what_redis_keeps(jobs, configure, redis_server, audit):
    configure(AUDIT=audit)
    worker, good, bad = Worker(), jobs.add.enqueue(1, 2), jobs.explode.enqueue()
    worker.run()
    worker.run()

    good, bad = fresh(good), fresh(bad)

    assert (good.return_value, good.worker_ids, good.args, good.finished_at) == (3, [""], [], None)
    assert last_lines(bad) == ["ValueError: boom"]
    assert bad.worker_ids == [worker.owner if audit == "failures" else ""]


def test_a_database_outage_costs_neither_an_attempt_nor_a_result(jobs, worker, caplog):
    def refuse(*arguments):
        raise OperationalError("the database is down")

    result = jobs.flaky.enqueue(4)

    with connection.execute_wrapper(refuse):
        assert [worker.run() for _ in range(3)] == ["scheduled", "scheduled", "dead"]
        result.refresh()

    assert (result.attempts, last_lines(result)) == (3, ["ConnectionError: attempt 3 failed"])
    assert "lack their earlier attempts" in caplog.text


def test_a_first_attempt_costs_no_query(jobs, worker, django_assert_num_queries):
    result = jobs.add.enqueue(1)

    with django_assert_num_queries(0):
        result.refresh()
        worker.run()


def test_only_a_claim_that_began_is_an_attempt(jobs, worker):
    result, other = jobs.add.enqueue(1), Worker()
    other.settle(outcomes.unknown_task(*other.claim())._replace(delay=0))
    assert fresh(result) == result

    worker.settle(outcomes.lost(*worker.claim(), "Its process was killed."))
    other.settle(Settlement(*other.claim(), EventKind.RETURNED))

    result.refresh()
    assert (result.status, result.worker_ids) == (Status.READY, [worker.owner])
    assert [error.exception_class for error in result.errors] == [WorkerLost]


def test_a_postponement_is_an_attempt_without_an_error(jobs, worker):
    result = jobs.hesitate.enqueue()

    assert [worker.run(), worker.run()] == ["scheduled", "succeeded"]

    result.refresh()
    assert (result.attempts, result.errors, result.return_value) == (2, [], None)


def test_a_cancelled_job_has_failed(jobs, worker):
    result = jobs.add.enqueue(1)

    assert get_job(result.id).cancel() == "applied"

    result = fresh(result)
    assert (result.status, result.attempts, result.args) == (Status.FAILED, 0, [1])
    assert [error.exception_class for error in result.errors] == [JobFailed]
    assert "ended cancelled" in result.errors[0].traceback
    assert result.finished_at >= result.enqueued_at


def test_a_replay_makes_a_failed_result_ready_and_a_discard_changes_nothing(jobs, worker):
    result = jobs.explode.enqueue()
    worker.run()

    get_job(result.id).replay()
    result.refresh()
    assert (result.status, result.finished_at, len(result.errors)) == (Status.READY, None, 1)

    worker.run()
    result.refresh()
    assert (result.status, result.attempts, len(result.errors)) == (Status.FAILED, 2, 2)
    assert get_job(result.id).discard() == "applied"
    assert fresh(result) == result


@pytest.mark.parametrize(
    ("kind", "cls", "text"),
    [
        ("set", TypeError, "Unsupported type: <class 'set'>"),
        ("bytes", ValueError, "Unsupported value: <class 'bytes'>"),
        ("big", TypeError, "too big"),
    ],
)
def test_a_value_that_cannot_be_stored_fails_as_in_django_without_a_retry(
    jobs, worker, kind, cls, text
):
    result = jobs.unstorable.enqueue(kind)

    assert worker.run() == "dead"

    [error] = fresh(result).errors
    assert error.exception_class is cls
    assert text in error.traceback


def test_an_async_task_under_a_plain_decorator_is_awaited(jobs, worker):
    result = jobs.disguised.enqueue(1)
    worker.run()

    assert repr(fresh(result).return_value) == "[1, 3]"


def test_a_result_outlives_its_queues_and_its_aliass_place_in_the_settings(jobs, worker, settings):
    result = jobs.add.using(backend="hasty").enqueue(1)
    settings.TASKS = {"default": {**settings.TASKS["default"], "QUEUES": ["mail"]}}

    found = task_backends["default"].get_result(result.id)

    assert (found.backend, found.task.queue_name) == ("default", "default")


@pytest.mark.parametrize("result_id", ["", "123", None, f"default.{'0' * 20}"])
def test_an_unknown_id_has_no_result(jobs, worker, result_id):
    with pytest.raises(exceptions.TaskResultDoesNotExist):
        jobs.add.get_result(result_id)


def test_another_tasks_result_is_a_mismatch(jobs, worker):
    with pytest.raises(exceptions.TaskResultMismatch):
        jobs.add.get_result(jobs.echo.enqueue().id)


def test_a_job_of_no_django_task_has_no_result_and_its_name_is_not_imported(jobs, worker):
    job = declare_task("tabnanny.check").enqueue()

    with pytest.raises(exceptions.TaskResultDoesNotExist, match=r"tabnanny\.check.*get_job"):
        task_backends["default"].get_result(job.id)
    assert "tabnanny" not in sys.modules
