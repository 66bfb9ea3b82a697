"""What the tables keep of runs and loops: masking, forget(), retention and pruning."""

from datetime import timedelta

import pytest
from django.utils import timezone

from django_delayq import StepFailed, current_job, delayed_task, forget
from django_delayq.engine import pruning
from django_delayq.models import Cursor, JobRecord, JournalEntry, WorkflowMessage, WorkflowRun
from tests.project.models import Effect
from tests.support.dumps import tables_with
from tests.workflows.conftest import deploy, failing

SECRET = "hunter2-hunter2"
PERSONAL = "ada@example.com"

placements = pytest.mark.parametrize(
    "options", [{}, {"atomic": True}, {"queue": "other"}], ids=["inline", "atomic", "own job"]
)


def prune_after(days):
    past = timezone.now() - timedelta(days=days)
    JobRecord.objects.exclude(finished_at=None).update(finished_at=past)
    Cursor.objects.update(created_at=past)
    list(pruning.in_batches())


def owners(model):
    return set(model.objects.values_list("job_id", flat=True))


@placements
@pytest.mark.parametrize("ending", ["succeeded", "cancelled", "discarded"])
def test_a_run_has_its_secrets_until_it_finishes_and_then_no_table_does(delayq, options, ending):
    log_in = delayed_task(lambda password: {"token": password}, name="log_in", **options)
    seen = []

    @deploy(retry=0)
    def flow(flow, password):
        seen.append(flow.step(log_in, password)["token"])
        seen.append(flow.receive("api_key", timeout=None).value)
        seen.append(flow.receive("form", timeout=None).value["password"])
        if flow.receive("end", timeout=None).value == "discarded":
            raise ValueError

    run = flow.enqueue(SECRET)
    delayq.allow_failures(ValueError)
    run.send("api_key", SECRET)
    run.send("form", {"password": SECRET})
    run.send("unread", {"password": SECRET})
    delayq.run()
    run.cancel() if ending == "cancelled" else run.send("end", ending)
    delayq.run()
    if ending == "discarded":
        run.discard()
        delayq.run()

    assert (run.state, set(seen), tables_with(SECRET)) == (ending, {SECRET}, [])


@placements
@pytest.mark.parametrize("by_object", [False, True], ids=["by id", "by object"])
@pytest.mark.parametrize("state", ["waiting", "succeeded", "dead"])
def test_forget_erases_a_runs_steps_and_messages(delayq, options, by_object, state):
    echo = delayed_task(lambda text: text, name="echo", **options)

    @deploy(retry=0)
    def flow(flow, text):
        flow.step(echo, text)
        flow.receive("address", timeout=None)
        if flow.receive("end", timeout=None).value == "dead":
            raise ValueError(text)

    person = Effect.objects.create()
    run = flow.using(key=PERSONAL, about=person).enqueue(PERSONAL)
    delayq.allow_failures(ValueError)
    run.send("address", PERSONAL, id=PERSONAL)
    if state != "waiting":
        run.send("end", state)
    delayq.run()
    assert run.state == state
    assert "default:django_delayq_journalentry" in tables_with(PERSONAL)

    forget(about=person) if by_object else run.forget()
    delayq.run()

    assert not run.send("address", PERSONAL)
    assert tables_with(PERSONAL) == []


def test_retention_deletes_the_rows_of_finished_runs_only(delayq, step):
    first = step("first")

    @deploy(retry=0)
    def flow(flow):
        flow.step(first)
        if flow.receive("end", timeout=None).value:
            raise ValueError

    finished, dead, waiting = (flow.using(key=key).enqueue() for key in range(3))
    delayq.allow_failures(ValueError)
    finished.send("end", False)
    dead.send("end", True)
    waiting.send("other")
    delayq.run()
    models = WorkflowRun, JournalEntry, WorkflowMessage

    prune_after(6)
    assert list(map(owners, models)) == [{finished.id, dead.id, waiting.id}] * 3
    prune_after(400)
    assert list(map(owners, models)) == [{dead.id, waiting.id}] * 3


@pytest.fixture
def loop():
    @delayed_task(name="loop", retry=0)
    def loop(fails):
        current_job().for_each([1, 2], failing(int(fails)), 1)

    return loop


def test_pruning_keeps_the_cursors_of_jobs_that_may_run_again(delayq, loop):
    @deploy
    def flow(flow):
        flow.step(loop, False)
        flow.receive("end", timeout=None)

    finished, dead, waiting = loop.enqueue(False), loop.enqueue(True), flow.enqueue()
    delayq.allow_failures(ValueError)
    delayq.run()

    prune_after(6)
    assert owners(Cursor) == {finished.id, dead.id, waiting.id}
    delayq.advance(days=8)
    prune_after(8)
    assert owners(Cursor) == {dead.id, waiting.id}


def test_forget_deletes_the_cursors_of_a_job_and_of_a_runs_steps(delayq, loop):
    flow = deploy(lambda flow: flow.step(loop.using(priority=1), False))
    job, run, other = loop.enqueue(True), flow.enqueue(), loop.enqueue(True)
    delayq.allow_failures(ValueError)
    delayq.run()

    job.forget()
    run.forget()

    assert owners(Cursor) == {other.id}


def test_forget_reaches_a_steps_job_from_before_a_replay(delayq, step):
    s = step("s", failing(1), retry=0, queue="other")
    run = deploy(lambda flow, t: flow.step(s, t)).enqueue("ada@example.com")
    delayq.allow_failures(ValueError, StepFailed)
    delayq.run()
    run.replay()
    delayq.run()
    assert run.state == "succeeded"
    run.forget()
    delayq.run()
    assert tables_with("ada@example.com") == []


def test_no_hash_of_a_masked_password_stays(delayq):
    s = delayed_task(lambda password: None, name="s")
    deploy(lambda flow: flow.step(s, "1234")).enqueue()
    delayq.run()
    entry = JournalEntry.objects.get()
    assert "1234" not in entry.payload
    assert not entry.digest


def test_a_runs_secret_is_masked_where_the_journal_repeats_it(delayq):
    s = delayed_task(lambda value: value, name="s")
    deploy(lambda flow, password: flow.step(s, password) and None).enqueue("hunter2-hunter2")
    delayq.run()
    assert tables_with("hunter2-hunter2") == []


def test_a_result_that_a_later_step_takes_as_a_secret_is_masked(delayq):
    a = delayed_task(lambda: "hunter2-hunter2", name="a")
    b = delayed_task(lambda password: None, name="b")
    deploy(lambda flow: flow.step(b, flow.step(a))).enqueue()
    delayq.run()
    assert tables_with("hunter2-hunter2") == []
