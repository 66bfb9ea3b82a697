import pytest
from django.core.management import CommandError, call_command
from django.db import OperationalError, connection
from django.test.utils import CaptureQueriesContext
from django.utils import translation

from django_delayq import Fatal, JobCancelled, current_job, delayed_task
from django_delayq.core import registry
from django_delayq.db import workflows as stored
from tests.core.hooks.hooks import TenantHook, setting, tenant
from tests.project.models import Effect
from tests.workflows.conftest import _no_other_tasks, calls, delayq, deploy, failing, step

__all__ = ["_no_other_tasks", "calls", "delayq", "step"]


@pytest.fixture
def check(capsys):
    """Returns the command's lines, of which the last is its error if it has failed."""

    def check():
        try:
            call_command("delayq", "workflows", "check")
        except CommandError as error:
            print("Failed:", error)
        return capsys.readouterr().out.splitlines()

    return check


@pytest.fixture
def reserve(step):
    return step("reserve")


@pytest.fixture
def waiting(delayq, reserve):
    def body(flow, order, token):
        flow.step(reserve, order)
        flow.receive("paid", timeout=None)

    run = deploy(body, version=2).enqueue(7, "sk_live_4eC39HqLyjWD")
    delayq.run()
    return run


def test_without_runs_it_says_so(check, reserve):
    reserve.enqueue()

    assert check() == ["There is no live run to check."]


def test_runs_in_every_state_fit_their_own_code_and_nothing_changes(check, delayq, step, calls):
    first, own = step("first"), step("own", delay=600)
    fatal = step("fatal", failing(9, Fatal))
    middles = {
        "sleep": lambda flow: flow.sleep(60),
        "receive": lambda flow: flow.receive("paid", timeout=None),
        "own": lambda flow: flow.step(own),
        "dead": lambda flow: flow.step(fatal),
        "done": lambda flow: None,
    }
    flow = deploy(lambda flow, name: [flow.step(first), middles[name](flow), flow.step(first, 2)])
    names = ["sleep", "receive", "receive", "own", "own", "dead", "dead", "done"]
    asleep, _, sent, _, cancelled, _, replayed, _ = [flow.enqueue(name) for name in names]
    delayq.allow_failures(Fatal)
    delayq.run()
    asleep.cancel(), sent.send("paid"), cancelled.cancel(), replayed.replay(), flow.enqueue("done")
    before = delayq.jobs(), calls.copy()
    check()  # The first command of an installation pairs its database with its Redis.

    with CaptureQueriesContext(connection) as queries:
        assert check() == ["This code fits 7 live runs."]

    writes = [q["sql"] for q in queries if q["sql"].startswith(("INSERT", "UPDATE", "DELETE"))]
    assert [sql for sql in writes if not sql.endswith("WHERE 1 = 0")] == []
    assert (delayq.jobs(), calls) == before


def test_safe_changes_pass(check, waiting, step, calls):
    ship = step("ship")
    deploy(lambda flow, *_: [flow.receive("paid", timeout=None), flow.step(ship)], version=3)

    assert (check(), calls) == (["This code fits 1 live run."], [("reserve", 7)])


def raise_cancelled(*_):
    raise JobCancelled


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (lambda flow, *_: flow.sleep(1), "WorkflowDiverged: The code calls sleep() where"),
        (lambda flow, *_: None, "WorkflowDiverged: The code ends where"),
        (raise_cancelled, "WorkflowDiverged: The code ends where"),
        (lambda flow, *_: Effect.objects.create(), "WorkflowError: The workflow's body made a"),
        (lambda flow: None, "TypeError: "),
        (lambda flow, order, token: {}[token], "KeyError: '***'"),
    ],
)
def test_a_run_that_would_fail_is_listed_with_the_cause(check, waiting, body, problem):
    deploy(lambda flow, *args: body(flow, *args), version=2)

    line, last = check()

    assert line.startswith(f"{waiting.id}  flow  {problem}")
    assert last == "Failed: This code cannot go on with 1 of 1 live run."
    assert (waiting.state, Effect.objects.count()) == ("waiting", 1)


def test_a_run_of_a_later_version_is_listed(check, waiting):
    deploy(lambda flow, *_: None, version=1)

    assert "The run has version 2, and this code only 1." in check()[0]


def test_a_run_whose_workflow_is_gone_is_listed_even_if_its_queue_is_gone_too(check, delayq):
    run = deploy(lambda flow: flow.sleep(60), queue="old").enqueue()
    delayq.run()
    del registry._by_name["flow"]
    registry._queues.remove("old")

    assert check()[0].startswith(f"{run.id}  flow  This code has no workflow of that name.")
    delayed_task(lambda: None, name="flow")
    assert "has no workflow of that name" in check()[0]


def test_the_body_has_its_runs_context(check, delayq, reserve, configure):
    hooks = [f"{TenantHook.__module__}.TenantHook", "django_delayq.tracing.OpenTelemetryHook"]
    configure(CONTEXT=hooks)

    @deploy
    def flow(flow):
        flow.step(reserve, tenant.get(), translation.get_language(), current_job().id)
        flow.sleep(60)

    with setting(tenant, "acme"), translation.override("de"):
        flow.enqueue()
    delayq.run()

    assert check() == ["This code fits 1 live run."]


def test_every_page_of_runs_is_checked(check, delayq):
    deploy(lambda flow, number: None).enqueue_many([(number,) for number in range(120)])
    deploy(lambda flow, number: 1 / (number % 60))

    assert check()[2:] == ["Failed: This code cannot go on with 2 of 120 live runs."]


def test_an_outage_is_no_pass(check, waiting, monkeypatch):
    monkeypatch.setattr(stored, "read_journal", failing(1, OperationalError))

    assert check()[0] == "Failed: The database cannot serve the job records: boom"


def test_a_redis_that_has_lost_the_runs_is_no_pass(check, delayq, waiting):
    delayq._redis.client.flushall()

    assert "Redis lacks jobs of the queue default" in check()[0]
