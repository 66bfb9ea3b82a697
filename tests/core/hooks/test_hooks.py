from decimal import Decimal

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction
from django.utils import timezone, translation

from django_delayq import ConfigurationError, SerializationError, get_job, get_queue
from django_delayq.checks import check_settings
from django_delayq.models import JobRecord
from tests.core.hooks import hooks, jobs
from tests.core.hooks.hooks import setting, tenant, trouble
from tests.db.helpers import Mishaps, delayq
from tests.project.models import Effect
from tests.project.tasks import echo, explode, mark
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_result

DEFAULTS = ["en-us", "UTC"]


def payloads(redis_server):
    jobs = redis_server.client.hgetall("delayq:{default}:jobs")
    return [job.split(b"\n")[-1] for token, job in jobs.items() if token != b"#seal"]


def by_job(journal, what, field):
    return {entry["id"]: entry[field] for entry in journal.entries(what)}


@pytest.mark.quick
def test_a_job_runs_in_the_context_of_its_call_however_it_was_enqueued(use, burst):
    older = jobs.look.enqueue()
    use(hooks.TenantHook)

    async def from_async_code():
        with setting(tenant, "async"):
            return [await jobs.alook.aenqueue(), *await jobs.look.aenqueue_many([()])]

    awaited = async_to_sync(from_async_code)()
    with setting(tenant, ("typed", Decimal("1.50"))):
        many = jobs.look.enqueue_many([(), ()])
    with setting(tenant, "at the commit"), transaction.atomic(), setting(tenant, "at the call"):
        committed = jobs.look.using(key=1, priority=5).enqueue()
    with setting(tenant, "parent"), translation.override("de"):
        parent = jobs.delegate.enqueue()
    with setting(tenant, 0):
        falsy = jobs.look.enqueue()
    without = jobs.look.enqueue()

    burst("--threads", "1")

    assert [job.result()[0] for job in awaited] == ["async"] * 2
    assert [job.result()[0] for job in many] == [("typed", Decimal("1.50"))] * 2
    assert (committed.result()[0], falsy.result()[0]) == ("at the call", 0)
    assert get_job(parent.result()).result() == ["parent", "de", "UTC"]
    assert older.result() == without.result() == [None, *DEFAULTS]


def test_context_outlasts_the_outbox_a_retry_a_restore_and_a_replay(
    use, burst, journal, redis_server
):
    use(hooks.TenantHook)
    with (
        Mishaps(redis_server.client).down(),
        setting(tenant, "acme"),
        translation.override("de"),
        timezone.override("Asia/Tokyo"),
    ):
        job = jobs.look_until.enqueue(3)
    assert redis_server.client.hlen("delayq:{default}:jobs") == 0
    burst()
    assert job.state == "dead"

    redis_server.client.flushall()
    delayq("restore")
    with setting(tenant, "the operator's"), translation.override("fr"):
        job.replay()
    burst()

    assert job.state == "succeeded"
    assert journal.labels() == [["acme", "de", "Asia/Tokyo"]] * 3


def test_a_hook_prepares_the_tasks_own_connection_outside_its_transaction(use, burst, journal):
    use(hooks.TenantHook, hooks.SchemaHook)
    enqueued = []
    for task in jobs.QUERIES:
        with setting(tenant, task.name):
            enqueued.append(task.enqueue())

    burst()

    names = [task.name for task in jobs.QUERIES]
    assert [job.result() for job in enqueued] == [[n, n, n.endswith("True")] for n in names]
    assert sorted(journal.labels("started")) == sorted(names)
    for what in ("entered", "left"):
        assert by_job(journal, what, "in_transaction") == {job.id: False for job in enqueued}


def test_a_hook_can_fail_an_attempt_but_cannot_make_one_succeed(use, burst, journal):
    use(hooks.WitnessHook, hooks.TroubleHook)

    def troubled(how, task, *arguments):
        with setting(trouble, how):
            return task.enqueue(*arguments)

    expected = {
        troubled("entry", jobs.write, "never begun"): "LookupError",
        troubled("entry", jobs.alook): "LookupError",
        troubled("exit", jobs.look): "LookupError",
        troubled("exit", jobs.alook): "LookupError",
        troubled("roll back", jobs.write, "rolled back"): "LookupError",
        troubled("swallow", explode): "ValueError",
        troubled("swallow", jobs.aexplode): "ValueError",
        troubled("swallow", jobs.dawdle): "JobTimeout",
        troubled("swallow", jobs.adawdle): "JobTimeout",
    }
    committed, postponed = troubled("exit", jobs.write, "kept"), troubled("postpone", mark, "x")

    output = burst().output

    seen = by_job(journal, "saw", "error")
    for job, error in expected.items():
        assert (job.state, seen[job.id]) == ("dead", error)
        assert job.info().error.type.endswith(error)
    assert "await asyncio.Event().wait()" in [*expected][-1].info().error.traceback
    assert (committed.state, postponed.state) == ("succeeded", "scheduled")
    assert "its writes are committed, but a context hook raised LookupError" in output
    assert [effect.label for effect in Effect.objects.all()] == ["kept"]
    assert (len(journal.entries("started")), journal.entries("ran")) == (2, [])
    assert len(journal.entries("flushed")) == 1
    assert "The flush() of the hook 'trouble' raised LookupError" in output


def test_a_job_outlives_its_hook_and_its_context_is_shown_only_on_request(use, burst):
    use(hooks.TenantHook, hooks.TroubleHook)
    with setting(trouble, "entry"), setting(tenant, {"api_token": "t0k3n-of-acme"}):
        job, quoting = jobs.look.enqueue(), jobs.quote_tenant.enqueue()
    use(hooks.TenantHook)

    output = burst().output

    assert job.state == "succeeded"
    assert output.count("Jobs carry the context 'trouble', but no hook") == 1
    assert JobRecord.objects.get(pk=quoting.id).error == "ValueError: refused ***"
    shown = delayq("show", quoting.id, "-v2") + delayq("show", job.id)
    assert "t0k3n" not in output + shown
    assert shown.count(" [[]") == 2
    assert '"context"' not in shown
    assert "t0k3n" in delayq("show", quoting.id, "--reveal")


def test_async_safe_hooks_run_on_the_loop_and_wrap_a_periodic_job_too(
    use, configure, manage, journal
):
    use(hooks.LightTenantHook, hooks.WitnessHook)
    configure(IMPORTS=["tests.core.hooks.periodic"])
    enqueued = []
    for number in range(20):
        with setting(tenant, number):
            enqueued.append(jobs.alook.enqueue())

    manage("runqueue", "--queues", "default")

    assert [wait_for_result(job)[0] for job in enqueued] == list(range(20))
    tick = wait_for(lambda: journal.entries("ran"), 30)[0]
    wait_for(lambda: tick["id"] in by_job(journal, "saw", "task"))
    assert tick["label"] == [None, *DEFAULTS]
    assert by_job(journal, "saw", "task")[tick["id"]].endswith("look_each_second")
    assert by_job(journal, "saw", "queue")[tick["id"]] == "default"
    assert {by_job(journal, "saw", "thread")[job.id] for job in enqueued} == {"delayq-loop"}
    assert len(journal.entries("enqueued")) == len(enqueued)


def test_a_job_with_nothing_to_carry_does_not_grow(use, redis_server):
    use(hooks.TenantHook, hooks.WitnessHook)

    with translation.override("en-us"), timezone.override("UTC"):
        echo.enqueue(1)
        echo.enqueue_many([(1,)])

    assert payloads(redis_server) == [b"[[1]]"] * 2


def test_context_leaves_arguments_and_options_as_they_were(use, redis_server):
    task, value = echo.using(timeout=5), {"$odd": [0.1, 10**700, "\ud800é", (b"x",)]}
    task.enqueue(value=value)
    [plain] = payloads(redis_server)
    use(hooks.TenantHook)

    with setting(tenant, 7):
        task.enqueue(value=value)

    assert max(payloads(redis_server), key=len) == plain[:-2] + b',"context":{"tenant":7}}]'


def test_an_enqueue_is_wrapped_once_per_call_and_learns_its_jobs(use, journal):
    use(hooks.WitnessHook)

    one, many = echo.using(queue="mail").enqueue(), echo.enqueue_many([()] * 3)

    assert [(e["task"], e["queue"], e["ids"]) for e in journal.entries("enqueued")] == [
        (echo.name, "mail", [one.id]),
        (echo.name, "default", [job.id for job in many]),
    ]


@pytest.mark.parametrize("enqueue", [echo.enqueue, lambda value: echo.enqueue_many([(value,)])])
def test_what_cannot_be_captured_fails_the_call_and_enqueues_nothing(use, configure, enqueue):
    use(hooks.TenantHook, hooks.TroubleHook)
    configure(MAX_PAYLOAD=100)
    refused = (
        r"echo: the value of tests.core.hooks.hooks.TenantHook.capture\(\) is a model instance"
    )

    with setting(trouble, "capture"), pytest.raises(LookupError, match="at capture"):
        enqueue(1)
    with setting(tenant, Effect()), pytest.raises(SerializationError, match=refused):
        enqueue(1)
    with setting(tenant, "t" * 50), pytest.raises(SerializationError, match=r"\(tenant\) is too"):
        enqueue("a" * 50)

    assert get_queue().stats().ready == 0


def test_a_hook_that_raises_after_the_enqueue_says_that_the_job_exists(use):
    use(hooks.TroubleHook)

    with setting(trouble, "after the enqueue"), pytest.raises(LookupError, match="enqueued 1 job"):
        echo.enqueue()

    assert get_queue().stats().ready == 1


def test_a_method_that_returns_no_context_manager_is_named(use):
    use(hooks.Forgetful)

    with pytest.raises(ConfigurationError, match="Forgetful returned NoneType in place of a"):
        echo.enqueue()


def test_each_unusable_hook_is_a_check_error_and_stops_an_enqueue(configure):
    reasons = {
        "nowhere.Hook": "No module named 'nowhere'",
        "Missing": "cannot be imported",
        "tenant": "no subclass of django_delayq.ContextHook",
        "Nameless": "needs a name",
        "Usurper": "name 'language' is taken",
        "Undecorated": "Decorate it with @contextmanager",
        "Asynchronous": "capture() is async",
        "Demanding": "calling it raised TypeError",
    }
    paths = [name if "." in name else f"{hooks.__name__}.{name}" for name in reasons]
    configure(CONTEXT=[*paths, *[f"{hooks.__name__}.TenantHook"] * 2])

    *errors, twice = check_settings()

    for error, path, reason in zip(errors, paths, reasons.values(), strict=True):
        assert error.id == "delayq.E001"
        assert path in error.msg
        assert reason in error.msg
    assert "List each hook once" in twice.msg
    with pytest.raises(ConfigurationError, match="nowhere"):
        echo.enqueue()
