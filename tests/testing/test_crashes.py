"""crash_everywhere() passes what commits once, and names the crash that repeats anything else."""

import pytest
from django.core import mail
from django.db import transaction
from django.test import TestCase
from django.utils import timezone

from django_delayq import JobCancelled, current_job, delayed_task, delayed_workflow
from django_delayq.models import JobRecord
from django_delayq.testing import DelayQTestMixin
from tests.project.models import Effect
from tests.testing.test_transactions import labels

OWN_JOB = pytest.mark.parametrize("options", [{}, {"queue": "other"}], ids=["inline", "own job"])


def writer(name="write", alias="default", **options):
    def write(label):
        Effect.objects.using(alias).create(label=label)

    return delayed_task(write, name=name, **options)


def scenario_of(delayq, task, alias="default"):
    def scenario():
        job = task.enqueue()
        delayq.run()
        return job.state, labels(Effect.objects.using(alias))

    return scenario


def workflow_of(task):
    return delayed_workflow(lambda flow: flow.step(task, "a"), name="flow")


@OWN_JOB
def test_atomic_steps_waits_and_messages_survive_every_crash(delayq, options):
    write = writer(atomic=True, **options)

    @delayed_workflow
    def fulfil(flow):
        flow.step(write, "reserved")
        flow.step(write, flow.receive("paid", timeout=60).value)
        flow.sleep(60)
        return timezone.now() - began

    def scenario():
        run = fulfil.using(key=1).enqueue()
        delayq.run()
        assert run.send("paid", "shipped")
        delayq.advance(minutes=5)
        return run.result().total_seconds(), labels(Effect.objects)

    began = timezone.now()
    assert delayq.crash_everywhere(scenario) == (60, ["reserved", "shipped"])


@pytest.mark.parametrize(
    ("options", "boundary"),
    [({}, "before recording step(write)"), ({"queue": "other"}, "after running the job of write")],
    ids=["inline", "own job"],
)
def test_a_step_that_is_not_safe_to_repeat_is_caught(delayq, options, boundary):
    with pytest.raises(AssertionError) as failure:
        delayq.crash_everywhere(scenario_of(delayq, workflow_of(writer(**options))))

    first, without, with_crash, _ = str(failure.value).splitlines()
    assert f"a crash {boundary} (boundary " in first
    assert without.endswith("['a'])")
    assert with_crash.endswith("['a', 'a'])")


@OWN_JOB
def test_a_step_that_uses_its_id_as_an_idempotency_key_passes(delayq, options):
    @delayed_task(**options)
    def charge(label):
        charges.add(current_job().id)

    flow, charges = workflow_of(charge), set()

    def scenario():
        charges.clear()
        flow.enqueue()
        delayq.run()
        return len(charges)

    assert delayq.crash_everywhere(scenario) == 1


def test_a_cancelled_run_undoes_its_work_once(delayq):
    write = writer(atomic=True)

    @delayed_workflow
    def hold(flow):
        try:
            flow.sleep(3600)
        except JobCancelled:
            flow.step(write, "released")

    def scenario():
        run = hold.enqueue()
        delayq.run()
        run.cancel()
        delayq.run()
        return run.state, labels(Effect.objects)

    assert delayq.crash_everywhere(scenario) == ("cancelled", ["released"])


def test_a_chunks_writes_happen_once_and_its_mail_may_not(delayq):
    def handle(chunk):
        Effect.objects.create(label=str(chunk))
        mail.outbox.append(mail.EmailMessage("Hello"))

    loop = delayed_task(lambda: current_job().for_each(range(3), handle, size=2), name="loop")
    scenario = scenario_of(delayq, loop)

    assert delayq.crash_everywhere(scenario) == ("succeeded", ["[0, 1]", "[2]"])
    with pytest.raises(AssertionError, match=r"before committing for_each\(\) up to item 2"):
        delayq.crash_everywhere(lambda: (scenario(), len(mail.outbox)))
    assert mail.outbox == []


@pytest.mark.usefixtures("records_on_each_database")
@pytest.mark.django_db
def test_each_trial_starts_from_the_tests_state_and_leaves_it_alone(delayq):
    alias, began = JobRecord.objects.db, timezone.now()
    Effect.objects.using(alias).create(label="before")
    run = workflow_of(writer(alias=alias, atomic=alias)).using(delay=60).enqueue()

    def scenario():
        delayq.advance(minutes=1)
        return run.state, labels(Effect.objects.using(alias))

    assert delayq.crash_everywhere(scenario) == ("succeeded", ["before", "a"])
    assert (run.state, timezone.now()) == ("scheduled", began)
    assert scenario() == ("succeeded", ["before", "a"])


@pytest.mark.django_db(transaction=True)
def test_without_a_test_transaction_commit_hooks_run_and_no_row_stays(delayq):
    flow = workflow_of(writer(atomic=True))

    def scenario():
        with transaction.atomic():
            transaction.on_commit(flow.enqueue)
        delayq.run()
        return labels(Effect.objects)

    assert delayq.crash_everywhere(scenario) == ["a"]
    assert labels(Effect.objects) == []


def test_an_error_that_only_a_crash_brings_names_that_crash(delayq):
    scenario = scenario_of(delayq, workflow_of(writer()))

    with pytest.raises(Effect.MultipleObjectsReturned) as failure:
        delayq.crash_everywhere(lambda: scenario() and Effect.objects.get().label)

    assert "a crash before recording step(write)" in failure.value.__notes__[0]


def test_a_scenario_that_could_prove_nothing_is_refused(delayq):
    write, shared = writer(), []
    scenario = scenario_of(delayq, workflow_of(write))

    async def awaited():
        pass

    for wrong, error, message in [
        (lambda: write.enqueue("a") and len(delayq.run()), AssertionError, "nothing to crash"),
        (lambda: shared.append(scenario()) or shared, AssertionError, "even without a crash"),
        (lambda: (scenario(), {1: Effect.objects.first()}), TypeError, "type Effect"),
        (lambda: scenario() and Effect.objects.all(), TypeError, "QuerySet"),
        (awaited, TypeError, "takes a plain function"),
        (None, TypeError, "takes a plain function"),
    ]:
        with pytest.raises(error, match=message):
            delayq.crash_everywhere(wrong)


class TestWithTheMixin(DelayQTestMixin, TestCase):
    def test_crashes_work_in_eager_mode_too(self):
        atomic = scenario_of(self.delayq, workflow_of(writer(atomic=True)))
        write = writer("plain")
        plain = delayed_workflow(lambda flow: flow.step(write, "a"), name="plain_flow")

        with self.settings(DELAYQ={"EAGER": True}):
            assert self.delayq.crash_everywhere(atomic) == ("succeeded", ["a"])
            with pytest.raises(AssertionError, match="The outcome changes"):
                self.delayq.crash_everywhere(scenario_of(self.delayq, plain))
