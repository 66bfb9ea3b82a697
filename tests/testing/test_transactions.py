"""Inside the test's transaction, jobs behave as if it were not there."""

from contextlib import suppress

import pytest
from django.db import DatabaseError, IntegrityError, connections, transaction

from django_delayq import DelayQError, current_job, delayed_task
from django_delayq.models import JobRecord, OutboxRow
from tests.project.models import Effect

pytestmark = pytest.mark.django_db


@pytest.fixture
def effects(each_database):
    return Effect.objects.using(each_database)


def labels(effects):
    return list(effects.order_by("id").values_list("label", flat=True))


def explode():
    raise ValueError("boom")


@pytest.mark.parametrize("outbox", [True, False])
def test_a_block_takes_effect_at_its_end_unless_it_rolls_back(
    delayq, declare, configure, each_database, outbox
):
    configure(OUTBOX=outbox)
    task = declare(delay=60).using(database=each_database)
    timer = task.using(key="timer").enqueue()

    def change_everything():
        with transaction.atomic(each_database):
            task.using(key="new").enqueue()
            assert timer.cancel(database=each_database) == "pending"
        assert [job.key for job in delayq.jobs()] == ["timer"]

    with suppress(ValueError), transaction.atomic(each_database):
        change_everything()
        explode()
    with transaction.atomic(each_database):
        change_everything()

    assert [job.key for job in delayq.advance(60)] == ["new"]
    assert not OutboxRow.objects.using(each_database).exists()


def test_outside_a_block_a_call_takes_effect_at_once(delayq, declare):
    job = declare(delay=60).enqueue()

    assert (job.state, job.cancel(), job.state) == ("scheduled", "applied", "cancelled")


def test_a_replay_waits_for_its_block_too(delayq, declare):
    job = declare(then=explode, retry=0).enqueue()
    delayq.allow_failures()
    delayq.run()

    for rolls_back, state in [(True, "dead"), (False, "ready")]:
        with transaction.atomic():
            assert (job.replay(), job.state) == ("pending", "dead")
            transaction.set_rollback(rolls_back)
        assert job.state == state


@pytest.mark.parametrize(("atomic", "kept"), [(False, ["1", "2"]), (True, ["2"])])
def test_only_an_atomic_task_loses_the_writes_and_jobs_of_a_failed_attempt(
    delayq, declare, log, effects, atomic, kept
):
    child = declare("child")

    def write_and_fail_once():
        effects.create(label=current_job().attempt)
        child.enqueue(str(current_job().attempt))
        if current_job().attempt == 1:
            explode()

    declare(then=write_and_fail_once, atomic=atomic and effects.db).enqueue()
    delayq.allow_failures()

    delayq.advance(60)

    assert labels(effects) == [label for label, _ in log if label != "noted"] == kept


def test_an_async_atomic_task_commits_with_its_jobs_or_not_at_all(delayq, declare, log, effects):
    child = declare("child")

    @delayed_task(atomic=effects.db)
    async def write(label):
        await effects.acreate(label=label)
        await child.aenqueue(label)
        if label == "undone":
            explode()

    write.enqueue_many([("undone",), ("kept",)])
    delayq.allow_failures(ValueError)

    delayq.run()

    assert labels(effects) == [label for label, _ in log] == ["kept"]


def test_a_database_error_in_a_task_leaves_the_tests_transaction_usable(delayq, declare, effects):
    taken = effects.create(label="of the test").pk

    def raw_error():
        connections[effects.db].cursor().execute("SELECT * FROM nowhere")

    declare("orm", lambda: effects.create(pk=taken), retry=0).enqueue()
    declare("raw", raw_error, retry=0).enqueue()
    delayq.allow_failures(DatabaseError)

    assert [job.state for job in delayq.run()] == ["dead", "dead"]
    assert labels(effects) == ["of the test"]


def test_writes_that_the_test_case_undoes_are_not_lost_in_silence(delayq, declare):
    def catch_an_error():
        with suppress(IntegrityError):
            Effect.objects.create(pk=Effect.objects.create(label="undone").pk)

    declare("catching", catch_an_error).enqueue()
    declare("unfinished", transaction.atomic().__enter__).enqueue()

    with pytest.raises(DelayQError, match="use a TransactionTestCase"):
        delayq.run()
    with pytest.raises(DelayQError, match="left a transaction open"):
        delayq.run()
    assert not Effect.objects.exists()


def test_a_tasks_hooks_run_as_in_production_and_the_tests_stay_djangos(
    delayq, declare, django_capture_on_commit_callbacks
):
    calls = []

    def hook(label):
        transaction.on_commit(lambda: calls.append(label))

    def use_hooks():
        hook("at once")
        with transaction.atomic(durable=True):
            transaction.on_commit(explode, robust=True)
            hook("at the commit")
            calls.append("in the block")
        with suppress(ValueError), transaction.atomic():
            hook("never")
            explode()

    with django_capture_on_commit_callbacks(execute=True) as callbacks:
        with transaction.atomic():
            hook("of the test")
            declare(then=use_hooks).enqueue()
        delayq.run()

    assert calls == ["at once", "in the block", "at the commit", "of the test"]
    assert len(callbacks) == 1


def test_a_hook_that_raises_after_an_atomic_tasks_commit_fails_the_test(delayq, declare):
    job = declare(then=lambda: transaction.on_commit(explode), atomic=True).enqueue()

    with pytest.raises(DelayQError, match="an on_commit hook raised ValueError"):
        delayq.run()
    assert job.state == "succeeded"


def test_the_records_may_be_in_another_database(delayq, declare, records_on_postgres):
    with transaction.atomic():
        job = declare(keep_result=0).using(key=1).enqueue()

    delayq.run()

    assert JobRecord.objects.using("postgres").get().state == job.state == "succeeded"


@pytest.mark.postgres
@pytest.mark.django_db(databases=["default"])
def test_the_outbox_of_a_database_that_the_test_lacks_is_left_alone(
    delayq, declare, configure, caplog
):
    configure(OUTBOX=["default", "postgres"])
    declare().using(key=1).enqueue()

    assert (len(delayq.run()), caplog.text) == (1, "")
