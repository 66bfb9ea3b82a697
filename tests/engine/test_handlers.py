"""`on_dead` and `when=` through transactions, kills and lost data."""

from contextlib import suppress
from unittest.mock import DEFAULT, Mock, patch

import pytest
from django.db import transaction

from django_delayq import CurrentJob, delayed_task, forget, get_job
from django_delayq.broker import Dependencies, EventStream, Leases, QueueStore, get_server
from django_delayq.core import handlers
from django_delayq.core.ids import new_token
from django_delayq.core.job import State
from django_delayq.db.audit.consumer import store_pending
from django_delayq.engine.dependencies import placeholders, prerequisites
from django_delayq.models import Dependency, JobEvent, JobRecord
from django_delayq.worker.execution import outcomes
from tests.broker.looking import commands_run, drain, ids, lasting_keys, listed
from tests.db.helpers import catch_up, delayq, relay_all, with_databases
from tests.project.models import Effect
from tests.project.tasks import echo, mark_mail
from tests.support.claiming import HandWorker, dead_letter, declare_task, do_chores, store_events
from tests.support.dumps import keys_with, tables_with
from tests.support.waiting import wait_for

pytestmark = with_databases

QUEUES = ("default", "mail")


@pytest.fixture(params=QUEUES)
def handler(request):
    return declare_task("handler", queue=request.param, keep_result=0)


@pytest.fixture
def task(handler):
    return declare_task("export", on_dead=handler, keep_result=0)


def store():
    for queue in QUEUES:
        store_events(queue)


def sweep():
    Dependencies(get_server(), "default").sweep_deaths(handlers.for_death)


def run_everything():
    """Let each export die and each handler succeed. Returns the handlers' claims."""
    handled = []
    for queue in QUEUES * 2:
        do_chores(*QUEUES)
        worker = HandWorker(queue, lease=0.001)
        while claimed := worker.claim():
            if claimed[0].task == "handler":
                worker.succeed(*claimed)
                handled += claimed
            else:
                worker.bury(*claimed)
    return handled


def test_each_death_has_one_handler_whatever_becomes_of_the_dead_letter(task, redis):
    job, worker = task.enqueue(7), HandWorker()
    worker.bury(*worker.claim(), ValueError("first"))
    # The replay is behind the handler's job in line, if that is in the same queue.
    job.replay()
    *early, again = worker.claim(5)
    worker.bury(again, ValueError("second"))
    job.discard()
    for claimed in early:
        worker.succeed(claimed)

    handled = [CurrentJob(claimed) for claimed in early + run_everything()]

    assert [each.prerequisites for each in handled] == [[job.id]] * 2
    assert sorted(each.errors()[0].message for each in handled) == ["first", "second"]
    store()
    assert set(Dependency.objects.values_list("prerequisite", flat=True)) == {job.id}
    assert lasting_keys(redis.client) == set()


def test_a_job_that_succeeds_costs_redis_what_any_job_does(task, redis):
    def cost(task):
        redis.client.config_resetstat()
        task.enqueue(7)
        HandWorker().run_all()
        return commands_run(redis.client)

    plain = declare_task("plain", keep_result=0)
    cost(plain)

    assert cost(task) == cost(plain)
    assert run_everything() == []


def test_a_retry_or_a_cancel_is_no_death(task):
    job, worker = task.enqueue(), HandWorker()
    worker.retry(*worker.claim())
    catch_up()
    [claimed] = wait_for(worker.claim)
    job.cancel()

    assert (worker.bury(claimed), run_everything()) == ("cancelled", [])


def test_a_death_that_another_worker_decides_is_handled_once(task):
    job, leases = task.enqueue(), Leases(get_server(), "default")
    for losses in range(outcomes.MAX_LOSSES):
        worker = HandWorker(isolated=losses >= 2)
        [claimed] = wait_for(worker.claim)
        for _ in range(2):
            leases.settle([outcomes.lost(claimed, "killed")])

    [handled] = run_everything()

    assert job.state == "dead"
    assert CurrentJob(handled).errors()[0].type.endswith("WorkerLost")


def test_a_worker_that_knows_neither_task_still_enqueues_the_handler(task, handler):
    task.enqueue(7)
    with patch("django_delayq.core.registry.find", return_value=None):
        (worker := HandWorker()).bury(*worker.claim())
        do_chores()

    assert [claimed.queue for claimed in run_everything()] == [handler.queue]


def test_a_job_from_before_its_task_had_a_handler_is_handled(handler):
    declare_task("export").enqueue()
    declare_task("export", on_dead=handler)

    assert len(run_everything()) == 1


def test_a_queued_job_gets_its_tasks_current_handler_unless_its_call_chose_one():
    former = declare_task("former")
    task = declare_task("export", on_dead=former)
    task.enqueue("usual")
    task.using(on_dead=former).enqueue("chosen")
    declare_task("export", on_dead=declare_task("current"))
    worker = HandWorker()

    for claimed in worker.claim(2):
        worker.bury(claimed)

    handled = {get_job(job.id).info().args: job.task for job in worker.claim(5)}
    assert handled == {("usual",): "current", ("chosen",): "former"}


def test_a_job_whose_prerequisite_does_not_exist_is_handled(task, configure, redis):
    configure(LEASE=0.5)
    with redis.down():
        job = task.using(after=f"mail.{new_token()}", when="finished").enqueue()
    relay_all()

    [handled] = wait_for(run_everything)

    assert CurrentJob(handled).prerequisites == [job.id]
    assert CurrentJob(handled).errors()[0].type.endswith("UnknownPrerequisite")


@pytest.mark.parametrize("audit", ["all", "failures"])
@pytest.mark.parametrize("steps", range(1, 6))
def test_a_flush_at_any_point_leaves_one_handler(configure, task, handler, redis, audit, steps):
    configure(AUDIT=audit)
    job, worker, handled = task.enqueue(), HandWorker(), []
    story = [
        lambda: worker.bury(*worker.claim()),
        job.discard,
        lambda: do_chores(*QUEUES),
        lambda: handled.extend(HandWorker(handler.queue).run_all()),
        lambda: None,
    ]
    for step in story[:steps]:
        step()
    store()

    redis.flush()
    delayq("restore")

    assert len(handled + run_everything()) == 1
    store()
    assert not JobRecord.objects.filter(state__in=["waiting", "ready", "scheduled"]).exists()


@pytest.mark.parametrize("recorded", [[], ["mail"]])
def test_a_death_that_was_lost_has_the_same_handler_the_next_time(task, redis, recorded):
    task.enqueue()
    store()
    [first] = run_everything()
    for queue in recorded:
        store_events(queue)

    redis.flush()
    delayq("restore")

    assert ids(run_everything()) == ([] if first.queue in recorded else [first.id])


def test_no_batch_of_events_has_a_death_without_its_handler(task):
    task.enqueue_many([()] * 700)
    worker = HandWorker()
    claimed = drain(worker)
    store()
    # These are three entries, so a batch of even length would end within a later pair.
    echo.enqueue()
    worker.claim()
    for job in claimed:
        worker.bury(job)

    store_pending(EventStream(get_server(), "default"), lambda: False)

    dead = JobRecord.objects.filter(state="dead").count()
    assert 0 < dead == JobRecord.objects.filter(task="handler").count() < 700


@pytest.mark.parametrize("audit", ["all", "failures", "off"])
def test_a_worker_that_dies_with_a_placeholder_does_not_double_the_handler(configure, audit):
    configure(AUDIT=audit, LEASE=0.5)
    handler = declare_task("handler", queue="mail", keep_result=0)
    dead_letter(declare_task("export", on_dead=handler))
    with patch.object(QueueStore, "apply", side_effect=SystemExit), suppress(SystemExit):
        do_chores()
    assert len(HandWorker("mail").run_all()) == 1

    wait_for(lambda: do_chores() or not listed("waiting"))

    assert run_everything() == []


def test_two_workers_that_both_find_no_handler_enqueue_one():
    handler = declare_task("handler", queue="mail", keep_result=0)
    dead_letter(declare_task("export", on_dead=handler))
    runs = []
    [placeholder] = QueueStore(get_server(), "default").jobs(State.WAITING)
    with patch.object(prerequisites, "search", return_value=[(placeholder.token, None, True)]):
        for _ in range(2):
            list(placeholders.hand_over(placeholder))
            runs += HandWorker("mail").run_all()

    assert len(runs) == 1


def test_deaths_without_a_handlers_job_get_it_once_even_through_a_flush(task, redis):
    jobs, worker = task.enqueue_many([()] * 120), HandWorker()
    for claimed in drain(worker):
        # The first release's workers settle like this.
        worker.settle(outcomes.unretryable(claimed, ValueError())._replace(handling=None))
    handled = []

    def sweep_and_run():
        sweep()
        handled.extend(claimed.prerequisites[0] for claimed in run_everything())
        return len(handled) >= len(jobs)

    wait_for(sweep_and_run)
    store()
    redis.flush()
    delayq("restore")
    sweep_and_run()

    assert sorted(handled) == ids(jobs)
    assert jobs[0].replay() == "applied"


def test_a_sweep_ends_when_the_queue_has_lost_its_epoch(task, redis):
    dead_letter(task)
    wait_for(lambda: sweep() or redis.client.hexists("delayq:{default}:meta", "swept"))
    redis.client.delete("delayq:{default}:meta")
    runs = Mock(side_effect=[DEFAULT] * 5, wraps=get_server().run)

    Dependencies(Mock(run=runs), "default").sweep_deaths(handlers.for_death)

    assert runs.call_count == 1


def test_show_says_what_a_job_waits_for():
    task = declare_task("export", on_dead=declare_task("handler", queue="mail"))
    dead, later = dead_letter(task), echo.using(delay=3600).enqueue()
    [placeholder] = listed("waiting")
    dependent = echo.using(after=[dead, later], when="failed").enqueue()

    def show(job):
        return " ".join(delayq("show", job.id).split())

    assert f"waits for its prerequisite {later.id} (scheduled)" in show(dependent)
    assert f"After {dead.id}, {later.id} When failed" in show(dependent)
    assert show(dependent).count(dependent.id) == 1
    assert "On dead mail:handler" in show(dead)
    assert "yet to be enqueued in the queue “mail”" in show(placeholder)
    assert f"Handles the death of {dead.id}" in show(placeholder)


def test_the_handler_runs_with_its_own_options_about_the_same_object(handler):
    options = {"priority": 9, "delay": 3600, "concurrency": 1}
    task = declare_task("export", on_dead=declare_task("handler", queue=handler.queue, **options))
    dead_letter(task.using(about=Effect(pk=3), key="k", priority=-1, retry=0))
    do_chores()
    store()

    record = JobRecord.objects.get(task="handler", queue=handler.queue)
    assert (record.state, record.priority, record.key) == ("scheduled", 9, "")
    assert (record.due_at - record.enqueued_at).total_seconds() == pytest.approx(3600, abs=60)
    assert record.about == JobRecord.objects.get(task="export").about != ""
    assert '"limited": 1' in record.extras


def test_the_dead_jobs_secrets_stay_masked_under_the_handlers_names(handler):
    @delayed_task(name="export", on_dead=handler, secrets=["iban"])
    def export(order, password, iban, details): ...

    secrets = ["hunter2-hunter2", "DE89370400440532013000", "GB29NWBK60161331926819"]
    dead_letter(export, "order-7", *secrets[:2], {"iban": secrets[2]}).discard()
    do_chores()
    worker = HandWorker(handler.queue)
    [claimed] = worker.claim()
    assert all(secret.encode() in claimed.payload for secret in secrets)
    worker.settle(outcomes.raised(claimed, ValueError(secrets), handler._options, {}))
    shown = delayq("show", claimed.id)
    get_job(claimed.id).cancel()
    store()

    stored = str([*JobRecord.objects.values(), *JobEvent.objects.values()])
    assert "order-7" in shown
    assert [secret for secret in secrets if secret in shown + stored] == []


@pytest.mark.parametrize("by", ["id", "id once discarded", "about"])
@pytest.mark.parametrize("is_handed_over", [False, True])
def test_forgetting_a_dead_job_erases_its_handlers_copy(task, redis, by, is_handed_over):
    job = dead_letter(task.using(about=Effect(pk=3)), "Zora", error=ValueError("Zora"))
    echo.using(after=job, when="failed").enqueue()
    if is_handed_over:
        do_chores(*QUEUES)
    if by == "id once discarded":
        job.discard()
    assert keys_with("Zora", redis.client)

    forget(about=Effect(pk=3)) if by == "about" else job.forget()

    do_chores(*QUEUES)
    assert keys_with("Zora", redis.client) + tables_with("Zora") == []


def test_a_job_with_when_commits_with_the_transaction():
    with transaction.atomic():
        mark_mail.using(after=echo.enqueue(), when="failed").enqueue("rolled back")
        transaction.set_rollback(True)
    with transaction.atomic():
        kept = mark_mail.using(after=echo.enqueue(), when="failed").enqueue("kept")
    (worker := HandWorker()).bury(*worker.claim())

    do_chores(*QUEUES)

    assert ids(HandWorker("mail").run_all()) == [kept.id]


@pytest.mark.parametrize("when", ["finished", "failed"])
@pytest.mark.parametrize("steps", range(5))
def test_a_job_with_when_goes_on_from_any_point_after_a_flush(redis, when, steps):
    good, bad = echo.enqueue(), echo.enqueue()
    job, worker = mark_mail.using(after=[good, bad], when=when).enqueue("x"), HandWorker()
    story = [
        lambda: do_chores(*QUEUES),
        lambda: worker.succeed(*worker.claim()),
        lambda: worker.bury(*worker.claim()),
        lambda: do_chores(*QUEUES),
    ]
    for step in story[:steps]:
        step()
    store()
    redis.flush()
    delayq("restore")

    for step in story[steps:]:
        step()

    [claimed] = HandWorker("mail").claim(5)
    assert claimed.id == job.id
    assert [error and error.message for error in CurrentJob(claimed).errors()] == [None, "boom"]


def test_a_job_with_when_waits_again_for_a_death_that_was_lost(redis):
    job = mark_mail.using(after=echo.enqueue(), when="failed").enqueue("x")
    store()
    (worker := HandWorker()).bury(*worker.claim())
    do_chores(*QUEUES)
    store_events("mail")
    redis.flush()
    delayq("restore")

    HandWorker().run_all()
    do_chores(*QUEUES)

    assert job.state == "cancelled"
