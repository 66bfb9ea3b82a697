from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction
from django.utils import timezone

from django_delayq import SerializationError, get_job, get_queue
from tests.backend.conftest import Worker
from tests.backend.framework import InvalidTask, Status, exceptions, task_backends
from tests.project.models import Effect
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.usefixtures("redis_server")]


def test_a_call_becomes_a_job_with_the_results_id(jobs):
    result = jobs.greet.enqueue(name="Ada")

    job = get_job(result.id).info()
    assert (job.task, job.queue, job.priority) == ("tests.backend.jobs.greet", "mail", 7)
    assert (result.status, result.args, result.kwargs) == (Status.READY, [], {"name": "Ada"})
    assert abs(timezone.now() - result.enqueued_at) < timedelta(minutes=1)
    assert jobs.greet.get_result(result.id) == result


def test_a_result_is_ready_before_its_transaction_commits(jobs, worker):
    with transaction.atomic():
        result = jobs.add.enqueue(1, 2)
        assert jobs.add.get_result(result.id) == result
        assert (get_job(result.id).state, worker.claim()) == ("pending", [])

    assert worker.run() == "succeeded"


def test_a_rolled_back_transaction_queues_and_announces_nothing(jobs, worker, heard):
    with transaction.atomic():
        result = jobs.add.enqueue(1, 2)
        transaction.set_rollback(True)

    assert (worker.claim(), heard) == ([], [])
    with pytest.raises(exceptions.TaskResultDoesNotExist, match="never committed"):
        result.refresh()


def test_a_job_waits_in_the_outbox_while_redis_is_down(jobs, configure, tmp_path):
    configure(URL=f"unix://{tmp_path}/none.sock")

    result = jobs.add.enqueue(1, 2)

    assert jobs.add.get_result(result.id) == result
    assert get_job(result.id).state == "pending"


def test_run_after_defers_the_job(jobs, worker):
    later = timezone.now() + timedelta(hours=1)

    result = jobs.add.using(run_after=later).enqueue(1)

    assert worker.claim() == []
    assert timedelta(0) <= get_job(result.id).due_at - later < timedelta(milliseconds=1)
    found = jobs.add.get_result(result.id)
    assert (found.status, found.task.run_after) == (Status.READY, later)


@pytest.mark.parametrize("use_tz", [True, False])
def test_a_timedelta_for_run_after_counts_from_each_enqueue(jobs, delayq, settings, use_tz):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Europe/Berlin"
    # The clocks go back during the wait.
    delayq.start_at(datetime(2030, 10, 27, 0, 10, tzinfo=UTC))
    delayq.only_schedules()
    in_an_hour = jobs.add.using(run_after=timedelta(hours=1))
    delayq.advance(minutes=10)

    result = in_an_hour.enqueue(1)

    assert result.task == in_an_hour
    assert delayq.advance(minutes=59) == []
    assert [job.id for job in delayq.advance(minutes=1)] == [result.id]
    assert jobs.add.get_result(result.id).task.run_after == timezone.now()


@pytest.mark.parametrize("delta", [timedelta(0), timedelta(days=-1)])
def test_a_timedelta_that_is_not_ahead_runs_at_once(jobs, delayq, delta):
    result = jobs.add.using(run_after=delta).enqueue(1)

    assert result.id in [job.id for job in delayq.run()]


@pytest.mark.parametrize("value", [60, "tomorrow", date(2030, 1, 1), timedelta.max, timedelta.min])
def test_any_other_run_after_is_an_invalid_task(jobs, value):
    with pytest.raises(InvalidTask, match="run_after must"):
        jobs.add.using(run_after=value)


def test_without_time_zones_moments_are_naive(jobs, worker, settings):
    settings.USE_TZ = False
    result = jobs.add.using(run_after=datetime(2020, 1, 1)).enqueue(1)
    worker.run()

    result.refresh()

    assert result.enqueued_at <= result.started_at <= result.finished_at <= datetime.now()


def test_higher_priorities_run_first(jobs, worker):
    low, high, usual = (jobs.add.using(priority=p).enqueue(1) for p in (-100, 100.0, 0))

    assert [job.id for job in worker.claim(3)] == [high.id, usual.id, low.id]


def test_a_jobs_priority_outlasts_a_replay(jobs, worker):
    result = jobs.explode.using(priority=9).enqueue()
    worker.run()

    get_job(result.id).replay()

    assert jobs.explode.get_result(result.id).task.priority == 9


def test_queue_name_picks_one_of_the_backends_queues(jobs):
    result = jobs.add.using(queue_name="reports").enqueue(1)

    assert Worker("reports").run() == "succeeded"
    assert jobs.add.get_result(result.id).task.queue_name == "reports"
    with pytest.raises(InvalidTask, match="'orders' is not valid"):
        jobs.add.using(queue_name="orders")


def test_a_backend_without_queues_takes_any_that_a_worker_can_serve(jobs, change_alias, configure):
    change_alias("default", QUEUES=[])
    configure(QUEUES={"video": {}})

    assert jobs.add.using(queue_name="video").enqueue(1).id.startswith("video.")
    with pytest.raises(InvalidTask, match=r"'vidoe' is not declared\. Did you mean 'video'"):
        jobs.add.using(queue_name="vidoe").enqueue(1)
    with pytest.raises(InvalidTask, match=r"jobs\.add: queue_name must be 1 to 40 letters"):
        jobs.add.using(queue_name="two words")


def test_arguments_arrive_as_django_normalises_them(jobs, worker):
    result = jobs.echo.enqueue({"pair": (1, b"two"), 3: jobs.Size.LARGE, "flag": True})
    worker.run()

    result.refresh()

    assert repr(result.return_value) == "{'pair': [1, 'two'], 3: 3, 'flag': True}"


@pytest.mark.parametrize(
    ("args", "error", "text"),
    [
        ((Decimal(1),), TypeError, "Unsupported type: .*Decimal"),
        ((b"\xff",), ValueError, "Unsupported value"),
        ((1, 2), TypeError, "jobs.echo: too many positional arguments"),
        (("x" * 2**20,), SerializationError, "argument 'value' is too big"),
    ],
    ids=["type", "bytes", "signature", "size"],
)
def test_a_bad_call_is_refused_and_queues_nothing(jobs, args, error, text):
    with pytest.raises(error, match=text):
        jobs.echo.enqueue(*args)

    assert get_queue().stats().ready == 0


def test_a_decorator_may_supply_arguments(jobs, worker):
    result = jobs.convert.enqueue(5)
    worker.run()

    assert jobs.convert.get_result(result.id).return_value == 15


def test_the_async_twins_work(jobs, worker):
    result = async_to_sync(jobs.double.aenqueue)(21)
    worker.run()

    async_to_sync(result.arefresh)()

    assert result.return_value == 42
    assert async_to_sync(jobs.double.aget_result)(result.id) == result


def test_a_job_has_the_options_of_the_alias_that_took_it(jobs, worker):
    patient = jobs.explode.using(backend="patient").enqueue()
    assert [worker.run() for _ in range(3)] == ["scheduled", "scheduled", "dead"]
    plain = jobs.flaky.using(backend="default").enqueue(succeed_on=2)
    assert worker.run() == "dead"

    found = [task_backends["hasty"].get_result(result.id) for result in (patient, plain)]
    assert [(result.backend, result.task.backend, result.attempts) for result in found] == [
        ("patient", "patient", 3),
        ("default", "default", 1),
    ]


def test_another_backends_task_can_be_sent_here(jobs, worker):
    assert jobs.local.enqueue("inline").return_value == "inline"
    result = jobs.local.using(backend="default").enqueue("queued")
    worker.run()

    result.refresh()

    assert result.return_value == "queued"


def test_an_atomic_alias_rolls_a_failed_tasks_writes_back(jobs, worker):
    jobs.book.enqueue("kept")
    jobs.book.enqueue("undone", fail=True)

    assert [worker.run(), worker.run()] == ["succeeded", "dead"]
    assert [effect.label for effect in Effect.objects.all()] == ["kept"]


def test_using_cannot_change_whether_a_task_is_atomic(jobs):
    with pytest.raises(InvalidTask, match=r"atomic=False.*@task\(backend='ledger'\)"):
        jobs.add.using(backend="ledger")
    with pytest.raises(InvalidTask, match="atomic='default'"):
        jobs.book.using(backend="default")


@pytest.mark.django_db(transaction=True, databases=["default", "postgres"])
def test_an_alias_can_join_another_databases_transactions(jobs, worker, change_alias, heard):
    change_alias("default", OPTIONS={"database": "postgres"})

    with transaction.atomic("postgres"):
        jobs.add.enqueue(1)
        transaction.set_rollback(True, "postgres")

    assert (worker.claim(), heard) == ([], [])


def test_an_expired_job_has_failed(jobs, worker, change_alias):
    change_alias("default", OPTIONS={"expires": 0.001})
    get_queue().pause()
    result = jobs.add.enqueue(1)
    wait_for(lambda: not worker.claim() and get_job(result.id).state == "expired")

    result.refresh()

    assert (result.status, result.attempts, result.started_at) == (Status.FAILED, 0, None)
    assert result.finished_at >= result.enqueued_at
    assert f"{result.id} ended expired" in result.errors[0].traceback
