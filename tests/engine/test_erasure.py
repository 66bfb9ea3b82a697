"""After forget(), a search of Redis and of every table finds none of a job's data."""

from contextlib import nullcontext, suppress
from contextvars import copy_context

import pytest
from asgiref.sync import async_to_sync
from django.db import connections, transaction
from django.test.utils import CaptureQueriesContext

from django_delayq import (
    BrokerUnavailable,
    InvalidOption,
    Job,
    JobFailed,
    Outcome,
    Progress,
    SerializationError,
    aforget,
    forget,
)
from django_delayq.broker import Dependencies, EventStream, Notification, get_server, get_store
from django_delayq.core import ids
from django_delayq.core.job import EventKind, Failure, Hold, Report, Settlement, State
from django_delayq.db.audit import fingerprints
from django_delayq.engine import erasure
from django_delayq.engine.dependencies import placeholders, prerequisites
from django_delayq.models import CompletionMarker, JobRecord
from django_delayq.worker.execution.atomic import run_atomically
from tests.db.helpers import catch_up, delayq, relay_all, rows, unsent, with_databases
from tests.project.models import Effect
from tests.support.claiming import HandWorker, declare_task, do_chores, enqueue_from, store_events
from tests.support.dumps import keys_with, tables_with
from tests.support.indexes import mismatches

pytestmark = pytest.mark.django_db(transaction=True)

SECRET = "zoe@example.org"
USER, LABEL = Effect(pk=4711), "project.effect:4711"
STRANGER = Effect(pk=47110)


@pytest.fixture
def task(scratch_registry):
    return declare_task("personal")


@pytest.fixture
def traces(redis):
    """Lists the keys and tables that have the secret, or the name of the object."""

    def traces(*aliases, texts=(SECRET, f"{LABEL}\\n", f'{LABEL}"', f"{LABEL}'")):
        return [
            place
            for text in texts
            for place in keys_with(text, redis.client) + tables_with(text, aliases or ["default"])
        ]

    return traces


def start(task, worker, **options):
    job = task.using(**{"about": USER, **options}).enqueue(SECRET)
    [claimed] = worker.claim()
    assert claimed.id == job.id
    get_store(job.id.partition(".")[0]).save_progress([Report(claimed, Progress(1, 2, SECRET))])
    return job, claimed


def fail(worker, claimed, **how):
    outcome = Failure("ValueError", SECRET, f"Traceback: {SECRET}").to_outcome()
    return worker.settle(Settlement(claimed, EventKind.FAILED, outcome, **how))


def in_every_state(task):
    """Returns each job with the state that forgetting it must leave."""
    worker, personal, jobs = HandWorker(), task.using(about=USER), {}
    limited = declare_task("limited", concurrency=1).using(about=USER, group=SECRET)

    job, claimed = start(task, worker, key=f"succeeded {SECRET}")
    worker.succeed(claimed, SECRET)
    jobs[job] = "succeeded"
    job, claimed = start(task, worker, key=f"dead {SECRET}")
    fail(worker, claimed, dead=True)
    jobs[job] = "discarded"
    job, claimed = start(task, worker)
    fail(worker, claimed, delay=60)
    jobs[job] = "cancelled"
    (cancelled := personal.using(key=f"cancelled {SECRET}").enqueue(SECRET)).cancel()
    timer = personal.using(key=f"timer {SECRET}", delay=60, expires=600).enqueue(SECRET)
    others = [cancelled, timer, limited.enqueue(SECRET), personal.enqueue(SECRET)]
    others.append(personal.using(after=timer).enqueue(SECRET))
    with unsent():
        others += [personal.using(key=SECRET).enqueue(SECRET), personal.enqueue(SECRET)]
    return jobs | dict.fromkeys(others, "cancelled")


@pytest.mark.parametrize("audit", ["all", "failures", "off"])
@pytest.mark.parametrize("is_recorded", [True, False], ids=["recorded", "in the stream"])
@pytest.mark.parametrize("by", ["object", "job"])
def test_nothing_is_left_of_a_job_in_any_state(
    redis, configure, task, traces, audit, is_recorded, by
):
    configure(AUDIT=audit)
    jobs = in_every_state(task)
    if is_recorded:
        store_events()
    assert traces()

    outcomes = {forget(about=USER)} if by == "object" else {job.forget() for job in jobs}

    assert (outcomes, traces(), rows()) == ({Outcome.APPLIED}, [], 0)
    assert {job: job.state for job in jobs} == jobs
    assert {job.info().error.type for job in jobs} == {"Forgotten"}
    assert (HandWorker().claim(), mismatches(redis.client)) == ([], [])


@with_databases
def test_each_database_is_erased(records_on_each_database, task, traces):
    in_every_state(task)
    store_events()

    with transaction.atomic():
        assert forget(about=USER) is Outcome.PENDING

    assert traces(*connections) == []


@with_databases
def test_another_database_gives_up_its_rows_and_markers(each_database, task, traces):
    worker = HandWorker()
    done, claimed = start(task, worker)
    worker.settle(copy_context().run(run_atomically, claimed, each_database, lambda: SECRET))
    with unsent(each_database):
        task.using(about=USER, key=SECRET, database=each_database).enqueue(SECRET)

    with transaction.atomic(each_database):
        forget(about=USER, database=each_database)

    assert (traces(*connections), rows(each_database)) == ([], 0)
    assert CompletionMarker.objects.using(each_database).get().pk == done.id


def test_other_jobs_are_unharmed_even_in_the_same_row(task, traces):
    strangers = task.using(about=STRANGER).enqueue("stranger")
    with unsent():
        first, forgotten, last = task.enqueue_many([("first",), (SECRET,), ("last",)])

    forgotten.forget(), forget(about=USER)

    assert traces() == []
    ran = [(job.id, job.payload) for job in HandWorker().run_all()]
    assert [job_id for job_id, _ in ran] == [strangers.id, first.id, last.id]
    assert [payload.split(b'"')[1] for _, payload in ran] == [b"stranger", b"first", b"last"]


def test_every_queue_is_searched(task, traces):
    jobs = [declare_task(name, queue=name).using(about=USER).enqueue(SECRET) for name in "ab"]

    forget(about=USER)

    assert (traces(), [job.state for job in jobs]) == ([], ["cancelled"] * 2)


@pytest.mark.parametrize("undo", ["exception", "savepoint"])
def test_a_rollback_erases_nothing(task, undo):
    job = task.using(about=USER).enqueue(SECRET)

    with suppress(ZeroDivisionError), transaction.atomic():
        savepoint = connections["default"].savepoint()
        forget(about=USER), job.forget()
        if undo == "exception":
            raise ZeroDivisionError
        transaction.savepoint_rollback(savepoint)

    [claimed] = HandWorker().claim()
    assert SECRET.encode() in claimed.payload


def test_a_transaction_forgets_its_earlier_jobs_and_spares_its_later_ones(task, traces):
    with transaction.atomic():
        earlier = task.using(about=USER).enqueue(SECRET)
        forget(about=USER)
        goodbye = task.using(about=USER).enqueue("goodbye")

    assert (earlier.state, traces(texts=[SECRET])) == ("cancelled", [])
    assert [job.id for job in HandWorker().run_all()] == [goodbye.id]


@with_databases
def test_no_event_is_stored_in_a_transaction_that_may_roll_back(records_on_postgres, task, traces):
    other = task.using(delay=60).enqueue()
    task.using(about=USER).enqueue(SECRET)

    with suppress(ZeroDivisionError), transaction.atomic("postgres"):
        assert forget(about=USER, database="default") is Outcome.PENDING
        raise ZeroDivisionError
    erasure.finish("default")

    assert traces("default", "postgres") == []
    assert JobRecord.objects.get(pk=other.id).state == "scheduled"


def test_the_jobs_of_a_caller_that_dies_after_its_commit_do_not_start(task, traces):
    jobs = in_every_state(task)
    with unsent():
        forget(about=USER)

    relay_all()
    assert {job: job.state for job in jobs} == jobs
    erasure.finish("default")
    assert (traces(), rows()) == ([], 0)


@pytest.mark.parametrize("audit", ["all", "off"])
@pytest.mark.parametrize(
    ("ending", "state"), [("returns", "succeeded"), ("retries", "cancelled"), ("dies", "cancelled")]
)
def test_nothing_of_a_running_attempt_is_stored(configure, task, traces, audit, ending, state):
    configure(AUDIT=audit)
    limited, worker = declare_task("limited", concurrency=1), HandWorker()
    job, claimed = start(limited, worker, key=SECRET, group=f"group {SECRET}")

    assert forget(about=USER) is Outcome.RUNNING
    assert tables_with(SECRET) == []
    get_store("default").save_progress([Report(claimed, Progress(2, 2, SECRET))])
    if ending == "returns":
        worker.succeed(claimed, SECRET)
    else:
        fail(worker, claimed, delay=0, dead=ending == "dies")
    get_store("default").save_progress([Report(claimed, Progress(2, 2, SECRET))])
    store_events()

    assert (job.state, traces(texts=[SECRET]), worker.claim()) == (state, [], [])
    assert (erasure.finish("default"), traces(), rows()) == (Outcome.APPLIED, [], 0)


def test_a_groups_rate_and_hold_go_on_without_its_name(scratch_registry, traces):
    limited, worker = declare_task("limited", group_rate_limit="2/h"), HandWorker()
    worker.succeed(start(limited, worker, group=SECRET)[1])
    _, claimed = start(limited, worker, group=SECRET)
    worker.settle(Settlement(claimed, EventKind.POSTPONED, delay=60, hold=Hold(60, ("limited",))))
    store_events()

    assert (forget(about=USER), traces()) == (Outcome.APPLIED, [])

    limited.using(group=SECRET).enqueue()
    assert worker.claim() == []


def test_a_running_job_keeps_its_slot(scratch_registry):
    limited, worker = declare_task("limited", concurrency=1), HandWorker()
    job, claimed = start(limited, worker, group="shared")
    following = limited.using(group="shared").enqueue()

    job.forget()

    assert worker.claim() == []
    worker.succeed(claimed)
    assert [each.id for each in worker.claim()] == [following.id]


def test_the_marker_of_a_running_atomic_task_is_erased_once_it_ends(task, traces):
    worker = HandWorker()
    job, claimed = start(task, worker)
    job.forget()

    worker.settle(copy_context().run(run_atomically, claimed, "default", lambda: SECRET))
    erasure.finish("default")

    assert (traces(), CompletionMarker.objects.count()) == ([], 1)


@pytest.mark.parametrize("audit", ["all", "off"])
@pytest.mark.parametrize("mishap", ["outage", "outage and flush"])
def test_it_works_while_redis_is_down(redis, configure, task, traces, audit, mishap):
    configure(AUDIT=audit)
    jobs = in_every_state(task)
    store_events()
    catch_up()

    with redis.down():
        task.using(about=USER).enqueue(f"argument {SECRET}")
        assert forget(about=USER) is Outcome.PENDING
        assert "default:django_delayq_jobrecord" not in tables_with(SECRET)
        assert tables_with(f"argument {SECRET}") == []
    configure()  # The callers that follow have not seen the outage.
    if mishap == "outage and flush":
        redis.flush()
    erasure.cancel_pending("default")
    catch_up(unasked=True)

    assert HandWorker().claim() == []
    erasure.finish("default")
    assert (traces(), rows()) == ([], 0)
    assert not JobRecord.objects.filter(finished_at=None).exists()
    if audit == "all":
        assert {job: job.state for job in jobs} == jobs


def test_it_works_on_a_full_redis(redis, task, traces):
    task.using(about=USER).enqueue(SECRET)
    redis.fill_up()

    assert (forget(about=USER), traces()) == (Outcome.APPLIED, [])


@pytest.mark.parametrize("order", ["flush, forget", "forget, flush"])
def test_no_restore_or_replay_brings_a_job_back(redis, task, traces, order):
    jobs = in_every_state(task)
    store_events()

    for step in order.split(", "):
        redis.flush() if step == "flush" else forget(about=USER)
    delayq("restore")

    assert {job.replay() for job in jobs} == {Outcome.NOT_FOUND}
    assert (traces(), HandWorker().claim()) == ([], [])
    assert {job: job.state for job in jobs} == jobs


def test_a_replay_that_follows_an_unfinished_erasure_finds_nothing(task):
    worker = HandWorker()
    job, claimed = start(task, worker)
    fail(worker, claimed, dead=True)
    with unsent():
        job.forget()

    assert (job.replay(), worker.claim()) == (Outcome.NOT_FOUND, [])


@pytest.mark.parametrize("audit", ["all", "off"])
@pytest.mark.parametrize("is_recorded", [True, False], ids=["recorded", "in the stream"])
def test_a_failover_to_older_data_is_erased_again(
    redis, configure, task, traces, audit, is_recorded
):
    configure(AUDIT=audit)
    catch_up()
    jobs = in_every_state(task)
    relay_all()
    if is_recorded:
        store_events()
    fail_over = redis.snapshot()
    forget(about=USER)

    fail_over()
    assert traces()
    catch_up()

    assert (traces(), HandWorker().claim()) == ([], [])
    assert {job: job.state for job in jobs} == jobs


def test_a_job_whose_record_was_pruned_is_found_in_redis(task, traces):
    worker = HandWorker()
    job, claimed = start(task, worker)
    worker.succeed(claimed, SECRET)
    store_events()
    JobRecord.objects.all().delete()

    assert (forget(about=USER), traces()) == (Outcome.APPLIED, [])
    with pytest.raises(SerializationError, match="succeeded, but its data was erased"):
        job.result()


def test_the_index_of_finished_jobs_drops_those_that_have_expired(redis, task):
    index, worker = f"delayq:{{default}}:finished-about:{LABEL}", HandWorker()
    for _ in range(5):
        _, claimed = start(task, worker)
        worker.succeed(claimed)
        redis.client.delete(f"delayq:{{default}}:finished:{claimed.token}")

    assert redis.client.zcard(index) == 1
    assert 0 < redis.client.ttl(index) <= 600


def test_nothing_to_forget_is_no_error():
    unknown = Job("default", ids.new_token())

    assert (forget(about=USER), unknown.forget()) == (Outcome.NOT_FOUND, Outcome.NOT_FOUND)
    assert (rows(), JobRecord.objects.count()) == (0, 0)


def test_a_deleted_object_is_refused_with_the_fix():
    (user := Effect.objects.create()).delete()

    with pytest.raises(InvalidOption, match=r"before delete\(\)"):
        forget(about=user)


def test_the_dependents_of_an_unfinished_job_are_cancelled(task):
    prerequisite = task.using(about=USER, delay=60).enqueue(SECRET)
    dependent = task.using(after=prerequisite).enqueue()

    forget(about=USER)
    do_chores()

    with pytest.raises(JobFailed, match="PrerequisiteFailed"):
        dependent.result(0)


@pytest.mark.parametrize("result_is", ["waiting", "on its way", "delivered"])
def test_a_dependent_runs_without_the_erased_result(task, traces, result_is):
    worker = HandWorker()
    job, claimed = start(task, worker)
    dependent = declare_task("next", queue="other").using(after=job).enqueue()
    do_chores("other")
    worker.succeed(claimed, SECRET)
    if result_is == "delivered":
        do_chores("default")

    forget(about=USER)
    if result_is == "on its way":
        token = dependent.id.partition(".")[2]
        late = Notification([token], job.id, State.SUCCEEDED, f'="{SECRET}"'.encode())
        Dependencies(get_server(), "other").notify([late])
    do_chores("default", "other")

    [running] = HandWorker("other").claim()
    [(_, outcome)] = prerequisites.outcomes(running)
    assert (Failure.from_outcome(outcome).type, traces()) == ("Forgotten", [])


def test_thousands_of_jobs_take_only_short_statements(task, traces):
    with transaction.atomic():
        task.using(about=USER, delay=60).enqueue_many([(SECRET,)] * 1100)
    task.using(about=USER).enqueue_many([(SECRET,)] * 900)
    worker = HandWorker()
    while claimed := worker.claim(100):
        for job in claimed:
            worker.claims.settle(Settlement(job, EventKind.SUCCEEDED, f'="{SECRET}"'.encode()))
    store_events()

    with CaptureQueriesContext(connections["default"]) as queries:
        assert forget(about=USER) is Outcome.APPLIED

    assert (traces(), JobRecord.objects.filter(error_type="Forgotten").count()) == ([], 2000)
    assert max(query["sql"].count("'default.") for query in queries) <= 1000
    assert len(queries) < 1500


@pytest.mark.parametrize("block", [nullcontext, transaction.atomic])
def test_it_needs_no_outbox_while_redis_is_up(redis, configure, task, traces, block):
    configure(OUTBOX=False)
    job = task.using(about=USER, key=SECRET).enqueue(SECRET)

    with block():
        forget(about=USER)

    assert (job.state, traces()) == ("cancelled", [])
    with redis.down(), pytest.raises(BrokerUnavailable):
        job.forget()


def test_the_async_twins_erase_too(task, traces):
    first, second = task.enqueue(SECRET), task.using(about=USER).enqueue(SECRET)

    outcomes = async_to_sync(first.aforget)(), async_to_sync(aforget)(about=USER)

    assert (outcomes, second.state, traces()) == ((Outcome.APPLIED,) * 2, "cancelled", [])


def test_show_says_that_a_job_was_forgotten(task):
    worker = HandWorker()
    job, claimed = start(task, worker)
    fail(worker, claimed, dead=True)

    job.forget()

    shown = delayq("show", job.id, "--reveal")
    assert "Forgotten      its arguments, result and errors are erased" in shown
    assert ("Last error" in shown, "forgotten" in shown.splitlines()[-1]) == (False, True)


@pytest.fixture(params=["default", "mail"], ids=["same queue", "other queue"])
def handled(request):
    """Gives a task whose `on_dead` handler has a handler too, and a worker for those two."""
    second = declare_task("second_handler", queue=request.param)
    handler = declare_task("handler", queue=request.param, on_dead=second)
    return lambda: (declare_task("handled", on_dead=handler), HandWorker(request.param))


def forget_by(by, job):
    return forget(about=USER) if by == "object" else job.forget()


def claim_handler(worker):
    do_chores("default", "mail")
    [claimed] = worker.claim()
    return claimed


@pytest.mark.parametrize("audit", ["all", "off"])
@pytest.mark.parametrize("by", ["object", "job"])
@pytest.mark.parametrize("handler_is", ["new", "ready", "succeeded", "dead"])
def test_a_handlers_copy_is_erased_too(configure, handled, traces, audit, by, handler_is):
    configure(AUDIT=audit)
    (task, handlers), worker = handled(), HandWorker()
    job, claimed = start(task, worker)
    worker.bury(claimed, ValueError(SECRET))
    if handler_is == "ready":
        do_chores("default", "mail")
    elif handler_is == "succeeded":
        handlers.succeed(claim_handler(handlers), SECRET)
    elif handler_is == "dead":
        handlers.bury(claim_handler(handlers), ValueError(SECRET))

    assert forget_by(by, job) is Outcome.APPLIED

    do_chores("default", "mail")
    assert (traces(), worker.claim(), handlers.claim()) == ([], [], [])


def test_a_forgotten_attempt_that_fails_starts_no_handler(handled, traces):
    (task, handlers), worker = handled(), HandWorker()
    job, claimed = start(task, worker)
    job.forget()

    assert worker.bury(claimed, ValueError(SECRET)) is State.CANCELLED

    do_chores("default", "mail")
    assert (traces(), worker.claim(), handlers.claim()) == ([], [], [])


@pytest.mark.parametrize("by", ["object", "job"])
def test_a_death_between_the_call_and_its_commit_leaves_no_copy(handled, traces, by):
    (task, handlers), worker = handled(), HandWorker()
    job, claimed = start(task, worker)

    with transaction.atomic():
        forget_by(by, job)
        assert worker.bury(claimed, ValueError(SECRET)) is State.DEAD

    do_chores("default", "mail")
    assert (traces(), worker.claim(), handlers.claim()) == ([], [], [])


def test_a_handler_on_its_way_to_another_queue_is_erased_on_arrival(traces):
    task, worker = declare_task(on_dead=declare_task("handler", queue="mail")), HandWorker()
    job, claimed = start(task, worker)
    worker.bury(claimed)
    [placeholder] = get_store("default").jobs(State.WAITING)

    job.forget()
    list(placeholders.hand_over(placeholder))

    assert (traces(), HandWorker("mail").claim()) == ([], [])


@pytest.mark.parametrize("backlog_in", ["stream", "outbox"])
def test_a_caller_leaves_a_long_backlog_to_the_workers(monkeypatch, task, traces, backlog_in):
    monkeypatch.setattr(erasure, "_CALLERS_BACKLOG", 20)
    job = task.using(about=USER).enqueue(SECRET)
    with unsent() if backlog_in == "outbox" else nullcontext():
        for _ in range(30):
            task.using(delay=60).enqueue()

    with transaction.atomic():
        latest = task.using(about=USER).enqueue(SECRET)
        forget(about=USER)

    assert forget(about=USER) is Outcome.PENDING
    assert JobRecord.objects.count() <= 2
    assert (job.state, latest.state, HandWorker().claim()) == ("cancelled", "cancelled", [])
    erasure.finish("default")
    assert traces() == []


def test_the_successor_that_a_forgotten_attempt_enqueues_is_erased_too(task, traces):
    worker, keyed = HandWorker(), task.using(about=USER, key="poll", delay=60)
    _, claimed = start(task, worker, key="poll")
    forget(about=USER)

    successor = enqueue_from(claimed, keyed, SECRET)
    worker.succeed(claimed)
    erasure.finish("default")

    assert (successor.state, traces(), rows()) == ("cancelled", [], 0)


def test_a_later_job_with_a_forgotten_attempts_key_is_spared(task):
    worker = HandWorker()
    _, claimed = start(task, worker, key="poll")
    forget(about=USER)

    later = task.using(about=USER, key="poll").enqueue("later")
    worker.succeed(claimed)
    erasure.finish("default")

    assert [job.id for job in worker.run_all()] == [later.id]


def test_a_copy_of_the_database_takes_nothing_from_the_originals_redis(
    configure, monkeypatch, task
):
    catch_up()
    task.using(about=USER).enqueue(SECRET)
    events = EventStream(get_server(), "default").length()
    monkeypatch.setattr(fingerprints, "read", lambda: fingerprints.Fingerprint("copy", "copy"))
    configure()  # The process finds out anew which database it has.

    assert forget(about=USER) is Outcome.PENDING

    assert EventStream(get_server(), "default").length() == events > 0
