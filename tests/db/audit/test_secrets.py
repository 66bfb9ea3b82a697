"""A finished job keeps no secret in any table, and no masked value passes for the real one."""

import json
import re
from base64 import b64decode
from contextvars import copy_context
from decimal import Decimal

import pytest
from django.apps import apps
from django.db import connections

from django_delayq import SerializationError, delayed_task
from django_delayq.api.current_job import CurrentJob
from django_delayq.broker import get_store
from django_delayq.core import codec, hooks, ids, registry
from django_delayq.core.job import EventKind, Failure, Progress, Report, Settlement
from django_delayq.core.redaction.scrubber import Scrubber
from django_delayq.db.outbox.operations import Operation
from django_delayq.engine.schedules import firing
from django_delayq.engine.submit import submit
from django_delayq.models import CompletionMarker, JobRecord
from django_delayq.worker.execution.atomic import run_atomically
from tests.broker.looking import BASE
from tests.db.helpers import delayq, with_databases
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, dead_letter, do_chores, store_events

pytestmark = with_databases

SECRET = "hunter2-hunter2"


@pytest.fixture
def log_in(scratch_registry):
    @delayed_task(name="log_in", secrets=["iban"])
    def log_in(user, password=None, **more): ...

    return log_in


def all_tables():
    models = apps.get_app_config("django_delayq").get_models()
    return str([list(m.objects.using(alias).values()) for m in models for alias in connections])


def succeed(result):
    worker = HandWorker()
    worker.succeed(*worker.claim(), result)


@pytest.mark.usefixtures("records_on_each_database")
@pytest.mark.parametrize("is_one_batch", [True, False])
def test_however_a_job_finishes_its_record_loses_its_secrets(log_in, is_one_batch):
    discarded = dead_letter(log_in, "ada", SECRET, error=ValueError(SECRET))
    succeeded = log_in.enqueue("ben", SECRET)
    timer = log_in.using(delay=60)
    cancelled = timer.enqueue("cyd", notes="x" * 5000, iban=SECRET)
    nested = echo.using(delay=60).enqueue({"headers": {"Cookie": SECRET}})
    if not is_one_batch:
        store_events()
        assert JobRecord.objects.filter(payload__contains=SECRET).count() == 4

    succeed(f"Welcome, {SECRET}")
    discarded.discard(), cancelled.cancel(), nested.cancel()
    store_events()

    assert SECRET not in all_tables()
    assert SECRET not in delayq("show", succeeded.id)
    assert succeeded.result() == f"Welcome, {SECRET}"
    assert json.loads(JobRecord.objects.get(pk=succeeded.id).payload)[0] == ["ben", "***"]


@pytest.mark.parametrize("source", ["enqueue", "tick", "handler"])
def test_a_worker_that_lacks_the_task_still_masks_all_its_secrets(scratch_registry, source):
    @delayed_task(name="pay", secrets=["iban"])
    def pay(order, pin, credentials, iban): ...

    args = 7, 90817263, {"login": SECRET}
    if source == "tick":
        row = pay.using(key=1, every=60).repeat(*args, iban=SECRET)
        command = firing.enqueue_of(row, row.job_options(), *ids.new_tokens(1))
        submit([Operation("default", command)], "default")
    elif source == "handler":
        failing = delayed_task(lambda *args, **kwargs: None, name="failing", on_dead=pay)
        failing.enqueue(*args, iban=SECRET)
        worker = HandWorker()
        worker.bury(*worker.claim())
    else:
        pay.enqueue(*args, iban=SECRET)
    del registry._by_name["pay"]
    succeed(None)
    store_events()

    payload = JobRecord.objects.get(task="pay").payload
    assert json.loads(payload)[:2] == [[7, "***", "***"], {"iban": "***"}]


def test_a_number_is_not_displayed_once_its_task_is_gone_if_it_was_a_secret(log_in):
    job = log_in.enqueue(7, 90817263, iban=55443322)
    del registry._by_name["log_in"]

    assert "7, ***, iban=***" in delayq("show", job.id)


def test_a_result_that_repeats_a_default_argument_is_masked():
    @delayed_task(name="call_api")
    def call_api(api_key=SECRET): ...

    job = call_api.enqueue()
    succeed(f"Used {SECRET}")
    store_events()

    assert SECRET not in all_tables() + delayq("show", job.id)


def test_a_dead_letter_and_a_timer_keep_their_secrets_through_a_restore(log_in, redis):
    dead, timer = dead_letter(log_in, "ada", SECRET), log_in.using(delay=60).enqueue("ben", SECRET)
    store_events()
    redis.flush()

    delayq("restore")
    dead.replay(), timer.reschedule(delay=0)

    assert [codec.decode_call(job.payload).args[1] for job in HandWorker().run_all()] == [
        SECRET
    ] * 2


def test_an_error_and_a_note_that_were_stored_unmasked_outlast_no_job(log_in):
    job, worker = log_in.enqueue("ada", iban=SECRET), HandWorker()
    outcome = Failure("ValueError", SECRET, f"ValueError: {SECRET}").to_outcome()
    worker.settle(Settlement(*worker.claim(), EventKind.FAILED, outcome))
    [claimed] = worker.claim()
    get_store("default").save_progress([Report(claimed, Progress(1, 2, SECRET))])
    worker.succeed(claimed)

    store_events()

    assert SECRET not in all_tables() + delayq("show", job.id)


def test_a_result_from_a_record_is_exact_or_an_error(log_in, redis):
    clean, masked = log_in.enqueue("ada", SECRET), log_in.enqueue("ben")
    succeed({"user": "ada", "total_tokens": 9})
    succeed({"user": "ben", "token": SECRET})
    store_events()
    redis.flush()
    echo.using(after=masked).enqueue()
    do_chores()

    assert clean.result() == {"user": "ada", "total_tokens": 9}
    assert "{'user': 'ben', 'token': ***}" in delayq("show", masked.id)
    for read in (masked.result, CurrentJob(*HandWorker().claim()).results):
        with pytest.raises(SerializationError, match="its result held a secret"):
            read()


def test_a_marker_holds_no_secret_and_still_keeps_the_task_from_running_again(
    log_in, each_database
):
    log_in.enqueue("ada", SECRET)
    [job] = HandWorker().claim()

    first = copy_context().run(run_atomically, job, each_database, lambda: [SECRET])
    again = copy_context().run(run_atomically, job, each_database, pytest.fail)

    assert SECRET not in CompletionMarker.objects.using(each_database).get().outcome
    assert codec.decode_result(job.id, first.outcome) == [SECRET]
    with pytest.raises(SerializationError, match="its result held a secret"):
        codec.decode_result(job.id, again.outcome)


def test_a_job_that_a_loss_has_revived_is_never_restored_with_masks(log_in, redis):
    job = log_in.enqueue("ada", SECRET)
    succeed(None)
    store_events()
    revived = f"started 1 - - - {job.id.rpartition('.')[2]} ru 9 1 0 2 0 w/1 log_in\n\n\n"
    redis.client.xadd(BASE + "events", {"e": revived})
    store_events()
    redis.flush()

    delayq("restore")

    assert (job.state, job.info().error.type) == ("dead", "PayloadLost")


@pytest.mark.parametrize(
    "value",
    [
        {"API key": SECRET},
        {1: 2, "secret": SECRET},
        {b"password": SECRET},
        [["Accept", "*/*"], ["Authorization", SECRET]],
        ((b"cookie", SECRET.encode()),),
        str([("Accept", "*/*"), ("Authorization", SECRET)]),
        json.dumps([["password", SECRET]]),
        [[f"https://host/?token={SECRET}", "OK"]],
        [({"pin": Decimal(1), "auth": [SECRET.encode()]}, SECRET, {SECRET}, {SECRET: 1})],
        f"redis://:{SECRET}@host",
        f"https://host/?a=1&token={SECRET}",
        json.dumps({"password": SECRET}),
        str({"password": SECRET}),
        json.dumps({"password": SECRET}).encode(),
    ],
    ids=str,
)
@pytest.mark.parametrize("place", ["argument", "context", "result"])
def test_a_secret_is_found_wherever_it_is(value, place):
    payload = codec.encode_call([value if place == "argument" else 1], {}, {}, 1000)
    if place == "context":
        payload = hooks.add_context(payload, {"tenant": codec.flatten(value, 1000)}, 1000)
    stored = payload.decode(), codec.encode(value if place == "result" else 2, 1000).decode()
    scrubber = Scrubber(echo.name)

    masked = scrubber.scrub(*stored, 3)

    assert scrubber.may_find_any(*stored)
    assert masked != stored
    assert "hunter2" not in str(masked)
    in_bytes = re.findall(r'"\$bytes":"(.*?)"', str(masked))
    assert set(map(b64decode, in_bytes)) <= {b"password", b"cookie"}
    assert scrubber.scrub(*masked, 3) == masked


def test_a_job_without_secrets_is_left_as_it_is():
    value = {
        "key": 1.0,
        "fields": ["password", "email"],
        "rows": [("card", 120), ("/auth/login", "OK")],
        "cache_key": "a=b",
        "$masked": [None, Decimal("9.90"), b"x", {2: 3}],
    }
    stored = codec.encode_call([value], {}, {}, 1000).decode(), codec.encode(value, 1000).decode()

    assert Scrubber(echo.name).scrub(*stored, 3) == stored
