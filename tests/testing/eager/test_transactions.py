"""Each test runs both inside a TestCase's transaction and with real commits."""

from contextlib import suppress

import pytest
from django.apps import apps
from django.db import connection, transaction
from django.http import HttpResponse
from django.urls import path

from django_delayq import delayed_task, forget, get_queue
from django_delayq.broker import get_server
from django_delayq.exceptions import DelayQError
from tests.project.models import Effect

urlpatterns = []


@pytest.fixture(params=["db", "transactional_db"])
def either(request):
    request.getfixturevalue(request.param)


pytestmark = pytest.mark.django_db


def test_a_job_runs_after_the_outermost_block(either, note, log):
    with transaction.atomic():
        with transaction.atomic():
            job = note.enqueue("a")
        assert (log, job.state) == ([], "pending")
        with pytest.raises(DelayQError, match="only once this transaction commits"):
            job.result()

    assert log == ["a"]


def test_a_rollback_runs_nothing(either, note, log):
    with suppress(KeyError), transaction.atomic():
        note.enqueue("rolled back")
        raise KeyError
    note.enqueue("later")

    assert log == ["later"]


@pytest.mark.parametrize("position", range(3))
def test_a_savepoints_rollback_drops_only_its_own_job(either, note, log, position):
    with transaction.atomic():
        for number in range(3):
            with transaction.atomic():
                note.enqueue(number)
                transaction.set_rollback(number == position)

    assert log == [number for number in range(3) if number != position]


def test_a_later_operation_of_the_transaction_wins(either, note, log):
    with transaction.atomic():
        note.enqueue("cancelled").cancel()
        note.using(key=1).enqueue("replaced")
        note.using(key=1).enqueue("kept")

    assert log == ["kept"]


def test_a_failure_comes_after_the_commit_and_loses_no_other_job(either, note, fail, log):
    @transaction.atomic
    def view():
        Effect.objects.create(label="kept")
        fail.enqueue()
        note.enqueue("next")

    with pytest.raises(ValueError, match=r"^fail$"):
        view()
    assert (log, Effect.objects.count()) == (["fail", "next"], 1)


def test_an_atomic_task_commits_its_jobs_with_its_writes(either, fail, log):
    @delayed_task(atomic=True)
    def book(succeeds):
        Effect.objects.create(label=str(succeeds))
        fail.enqueue("child")
        if not succeeds:
            raise KeyError

    with pytest.raises(KeyError):
        book.enqueue(False)
    with pytest.raises(ValueError, match="child"):
        book.enqueue(True)
    assert (log, list(map(str, Effect.objects.all()))) == (["child"], ["True"])


def test_commit_hooks_in_a_task_run_also_after_a_nested_job(either, note, log):
    @delayed_task
    def outer():
        note.enqueue("nested")
        with transaction.atomic():
            transaction.on_commit(lambda: note.delay("hook"))

    outer.enqueue()

    assert log == ["nested", "hook"]


def test_only_the_tasks_queries_are_counted(either, django_assert_num_queries):
    task = delayed_task(lambda: Effect.objects.count(), name="count")
    connection.ensure_connection()
    before = connection.connection

    with django_assert_num_queries(1):
        assert task.using(key=1).enqueue().result() == 0
    assert connection.connection is before


def test_no_table_of_the_package_gets_a_row(either, note, fail):
    models = [m for m in apps.get_app_config("django_delayq").get_models() if m._meta.managed]
    before = {model: model.objects.count() for model in models}
    assert len(models) > 5

    with transaction.atomic():
        note.using(after=note.using(key=1, delay=60).enqueue("timer")).enqueue("waiting")
    with pytest.raises(ValueError, match="fail"):
        fail.using(retry=0).enqueue()
    get_queue().pause()

    assert {model: model.objects.count() for model in models} == before


def test_atomic_requests_run_their_jobs_after_the_view(
    either, note, log, client, settings, monkeypatch
):
    def view(request):
        note.enqueue("job")
        log.append("view")
        return HttpResponse()

    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    monkeypatch.setitem(globals(), "urlpatterns", [path("", view)])
    settings.ROOT_URLCONF = __name__
    client.get("/")

    assert log == ["view", "job"]


def test_a_test_cases_own_hooks_wait_to_be_captured(note, log, django_capture_on_commit_callbacks):
    with django_capture_on_commit_callbacks(execute=True) as callbacks:
        with transaction.atomic():
            transaction.on_commit(lambda: note.delay("hook"))
            note.delay("plain")
        assert log == ["plain"]

    assert (log, len(callbacks)) == (["plain", "hook"], 1)


def test_a_real_commit_runs_a_hook_that_waits_for_a_result(transactional_db, note, log):
    with transaction.atomic():
        transaction.on_commit(lambda: log.append(note.delay("hook").result()))

    assert log == ["hook", "hook"]


@pytest.mark.postgres
@pytest.mark.django_db(databases=["default", "postgres"])
def test_a_job_waits_for_the_callers_transactions_on_every_database(note, log):
    with transaction.atomic("postgres"):
        with transaction.atomic():
            note.enqueue("a")
        assert log == []

    assert log == ["a"]


@pytest.mark.postgres
@pytest.mark.django_db(databases=["default", "postgres"])
@pytest.mark.parametrize("commits", [True, False])
def test_a_job_joins_the_only_open_transaction_as_in_production(note, log, commits):
    with transaction.atomic("postgres"):
        assert note.enqueue("a").state == "pending"
        transaction.set_rollback(not commits, "postgres")
    note.enqueue("later")

    assert log == ["a"] * commits + ["later"]


def test_forget_erases_an_eager_jobs_data(either, note, log):
    effect = Effect.objects.create()
    done = note.using(about=effect).enqueue("private")
    timer = note.using(about=effect, delay=3600).enqueue("private too")

    forget(about=effect)

    assert timer.state == "cancelled"
    redis = get_server().topology.client
    assert [key for key in redis.scan_iter() if b"private" in redis.dump(key)] == []
    assert (log, done.state) == (["private"], "succeeded")
