"""A workflow's run: its page, the actions on it, and `delayq show`."""

from contextlib import suppress

import pytest
from django.contrib.admin.models import LogEntry
from django.core.management import CommandError, call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_delayq import JobCancelled, delayed_task, forget
from django_delayq.core import registry
from django_delayq.core.journal import MAX_ENTRIES
from django_delayq.db import workflows as stored
from django_delayq.engine import workflows
from django_delayq.exceptions import BrokerError
from tests.admin.browser import DEAD_LETTERS, JOBS, QUEUES, RECORDS, job_url
from tests.admin.scenery import declare_workflow, heartbeat, run_due_jobs
from tests.db.helpers import delayq
from tests.project.models import Effect
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, store_events

pytestmark = pytest.mark.usefixtures("scratch_registry", "operator")


def start(body, *arguments, **options):
    run = declare_workflow(body).using(**options).enqueue(*arguments)
    run_due_jobs()
    heartbeat()
    return run


def until_paid(flow):
    flow.step(echo, "reserved")
    return flow.receive("paid", "voided", timeout=None).value


def shown(job):
    return " ".join(delayq("show", job.id).split())


def in_order(text, *parts):
    for part in parts:
        assert part in text
        text = text.partition(part)[2]
    return True


def test_the_steps_and_waits_are_shown_in_order_with_their_results(operator):
    @delayed_task(name="double")
    def double(number):
        return 2 * number

    def body(flow):
        flow.step(double, 21)
        flow.receive("paid", timeout=0)
        flow.sleep(3600)

    run = start(body)

    text = operator.open(job_url(run.id)).text
    assert in_order(text, "1. double number=21 Result 42 Done", "2. Wait for a message: paid")
    assert in_order(text, "Timed out", "3. Sleep Until 20", "in 1 h Waiting")
    assert in_order(
        shown(run),
        *("done 1. double(number=21)", "returned 42"),
        *("timed_out 2. receive(paid)", "pending 3. sleep(), until 20"),
    )


def test_a_step_with_a_job_of_its_own_and_its_run_link_to_each_other(operator):
    run = start(lambda flow: flow.step(echo.using(delay=600), 1))
    [step_job] = stored.step_jobs(run.id)

    page = operator.open(job_url(run.id)).follow(step_job)

    assert page.follow(run.id).url == job_url(run.id)
    assert f"cancel the run: {run.id}" in page.follow("Cancel").text
    assert f"Step of {run.id}" in " ".join(delayq("show", step_job).split())
    assert f"as job {step_job}" in shown(run)


@pytest.mark.parametrize("is_forgotten", [False, True])
def test_a_wait_with_no_deadline_is_never_dated(operator, backoffice, is_forgotten):
    effect = Effect.objects.create()
    run = start(until_paid, about=effect)
    if is_forgotten:
        forget(about=effect)
        run_due_jobs()
    urls = [QUEUES, RECORDS, f"{JOBS}?state=waiting", f"{JOBS}?q={run.id}", job_url(run.id)]
    urls += [f"{JOBS}{run.id}/{verb}/" for verb in ("run", "reschedule", "cancel", "send")]

    texts = [shown(run), *(operator.open(url).text for url in urls)]

    assert [text for text in texts if "9000-" in text or "8999-" in text] == []
    assert is_forgotten or "No deadline" in operator.open(JOBS, state="waiting").text


def test_a_forgotten_run_keeps_only_which_steps_and_messages_it_had(operator):
    effect = Effect.objects.create()
    run = start(until_paid, about=effect)
    run.send("note", "personal")
    forget(about=effect)
    run_due_jobs()

    text = operator.open(job_url(run.id)).text

    assert in_order(text, f"1. {echo.name} Done", "Unfinished", "note Forgotten Never received")
    for each in (text, shown(run)):
        assert "reserved" not in each
        assert "personal" not in each


def test_a_message_that_the_run_never_received_is_marked_once_it_has_ended(operator):
    run = start(until_paid)
    run.send("refunded", 7)
    assert "refunded 7 Not received yet" in operator.open(job_url(run.id)).text
    assert "ended without" not in operator.open(job_url(run.id)).text

    run.send("paid", 8)
    run_due_jobs()

    text = operator.open(job_url(run.id)).text
    assert "ended without receiving these messages, which it had accepted: refunded" in text
    assert in_order(text, "Received “paid”", "7 Never received", "8 Received At wait 2", "Woken")
    assert in_order(shown(run), "refunded, NEVER RECEIVED 7", "paid, received at wait 2 8")


def test_secrets_are_masked_in_steps_and_messages_before_and_after_the_end(operator):
    @delayed_task(retry=0)
    def charge(api_key, fails):
        if fails:
            raise ValueError(f"refused {api_key}")
        return [api_key, {"token": "hidden-token"}]

    def body(flow):
        flow.step(charge, "hidden-first", False)
        with suppress(Exception):
            flow.step(charge, "hidden-second", True)
        flow.receive("paid", timeout=None)

    run = start(body)
    run.send("otp", "hidden-code")
    run.send("paid", {"password": "hidden-word", "amount": 12})

    for _ in ("asleep", "ended"):
        for text in (operator.open(job_url(run.id)).text, shown(run)):
            assert in_order(text, "api_key=", "refused ***", "'amount': 12")
            assert "hidden-" not in text
        run_due_jobs()
    assert run.state == "succeeded"


def test_a_secret_is_masked_in_a_step_that_calls_it_something_else(operator):
    def body(flow, password):
        flow.step(echo, password)
        flow.step(echo, flow.receive("otp", timeout=None).value)
        flow.step(echo, flow.step(log_in)["token"])
        flow.sleep(600)

    log_in = delayed_task(lambda: {"token": "hidden-token"}, name="log_in")
    run = start(body, "hidden-word")
    run.send("otp", "hidden-code")
    run_due_jobs()

    assert "5. " in shown(run)
    assert "hidden-" not in operator.open(job_url(run.id)).text + shown(run)
    assert "hidden-word" in delayq("show", run.id, "--reveal").partition("Steps")[2]


def test_values_need_view_payload(staff):
    @delayed_task(retry=0)
    def refuse():
        raise ValueError("private error")

    def body(flow):
        flow.step(echo, "private argument")
        flow.receive("paid", timeout=None)
        flow.step(refuse)

    run = start(body)
    run.send("paid", "private value")
    run_due_jobs()

    page = staff("view_jobrecord").open(job_url(run.id))

    assert in_order(page.text, echo.name, "ValueError Failed the run", "paid Received")
    assert "private" not in page.html


def test_a_finished_run_is_shown_after_redis_and_the_code_have_dropped_it(operator, redis_server):
    run = start(lambda flow: flow.step(echo, 1))
    del registry._by_name["fulfil"]
    redis_server.client.flushall()

    assert f"1. {echo.name}" in operator.open(job_url(run.id)).text


def test_a_full_journal_is_paged_and_costs_no_more_queries(operator):
    run = start(until_paid)
    run.send("note")

    def queries():
        with CaptureQueriesContext(connection) as made:
            operator.open(job_url(run.id))
        return len(made)

    queries()
    few = queries()
    first, _ = stored.read_journal(run.id)
    stored.entries().filter(number=2).update(number=MAX_ENTRIES)
    for number in range(2, MAX_ENTRIES):
        stored.append(run.id, first._replace(number=number))
    for number in range(60):
        run.send("note", number)

    assert queries() == few
    page = operator.open(job_url(run.id))
    assert in_order(page.text, "951. ", "1000. Wait for a message")
    assert "950. " not in page.text
    assert in_order(page.follow("Earlier steps").text, "901. ", "950. ")
    assert in_order(page.follow("Earlier messages").text, "note None", "note 9 Not received")
    assert "Earlier steps" not in operator.open(job_url(run.id), entries="50").labels
    assert "951. " in operator.open(job_url(run.id), entries="-1x").text
    assert shown(run).count(f"{echo.name}(") == MAX_ENTRIES - 1


def test_without_redis_the_journal_is_still_shown_and_nothing_is_sent(operator, own_redis, capsys):
    server = own_redis()
    run = start(until_paid)
    form = operator.open(job_url(run.id)).follow("Send a message")
    server.stop()

    page = operator.open(job_url(run.id))

    assert in_order(page.text, "As last recorded", "whether the run has continued", "No deadline")
    assert "Send a message" not in page.labels
    assert "9000-" not in page.text + operator.open(JOBS, state="waiting").text
    assert "The action was not completed." in form.press("Send", name="paid").text
    assert not stored.messages().exists()
    with pytest.raises((BrokerError, CommandError)):
        call_command("delayq", "show", run.id)
    assert "2. receive(paid, voided), no deadline" in capsys.readouterr().out


def test_a_run_that_is_asleep_cannot_be_run_now_or_rescheduled(operator):
    run = start(lambda flow: flow.sleep(600))

    for page in (operator.open(job_url(run.id)), operator.open(JOBS, state="waiting")):
        assert not page.labels & {"Run now", "Reschedule"}
    for verb in ("run", "reschedule"):
        page = operator.post_with_token(f"{JOBS}{run.id}/{verb}/", {"version": 0, "minutes": 5})
        assert "its workflow decides when it continues" in page.text
    assert (run.state, LogEntry.objects.count()) == ("waiting", 0)


def test_a_run_that_has_not_started_can_be_run_now(operator):
    run = start(until_paid, delay=600)

    operator.open(job_url(run.id)).follow("Run now").press("Yes, run it now")

    assert run.state == "ready"


def test_a_cancel_says_that_the_run_may_undo_its_work_and_it_does(operator):
    def body(flow):
        try:
            flow.receive("paid", timeout=None)
        except JobCancelled:
            flow.step(echo, "released")
            flow.sleep(600)

    run = start(body)
    question = operator.open(job_url(run.id)).follow("Cancel")
    assert "It may run further steps that undo its work" in question.text
    assert "It will never run" not in question.text

    assert "The run was cancelled. It may run steps" in question.press("Yes, cancel it").text
    run_due_jobs()

    page = operator.open(job_url(run.id))
    assert in_order(page.text, "Being cancelled", "No deadline Cancelled", "'released'")
    assert not page.labels & {"Cancel", "Interrupt"}


def test_a_replay_continues_from_the_failed_step(operator):
    calls = []

    @delayed_task(retry=0)
    def ship(parcel):
        calls.append(parcel)
        if calls == [1, 2]:
            raise ValueError("no courier")

    run = start(lambda flow: [flow.step(ship, 1), flow.step(ship, 2)])
    page = operator.open(job_url(run.id))
    assert "does not undo its finished steps" in operator.open(DEAD_LETTERS).press("Discard").text

    question = page.press("Replay from the failed step")
    assert "its finished steps do not" in question.text
    question.press("Yes, replay")
    run_due_jobs()

    assert in_order(page.text, "2. ", "ValueError no courier", "Failed the run")
    assert (run.state, calls) == ("succeeded", [1, 2, 2])


@pytest.mark.usefixtures("in_each_request_mode")
def test_a_message_wakes_the_run_and_is_logged_without_its_value(operator):
    run = start(until_paid)
    form = operator.open(job_url(run.id)).follow("Send a message")
    assert "The run waits for: paid, voided." in form.text

    page = form.press("Send", name="paid", value='{"amount": {"$decimal": "9.90"}}')
    run_due_jobs()

    assert "The run accepted the message “paid”." in page.text
    assert "by ada" in page.text
    assert repr(run.result()) == "{'amount': Decimal('9.90')}"
    entry = LogEntry.objects.get()
    assert (entry.object_id, entry.change_message) == (run.id, "Sent the message paid.")
    assert "sent by ada" in shown(run)


def test_a_second_click_or_a_repeated_id_sends_nothing(operator):
    run = start(until_paid)
    run.send("note", id="event-1")
    form = operator.open(f"{JOBS}{run.id}/send/")

    assert "keeps the message" in form.press("Send", name="note", value="1").text
    assert "not sent again" in form.press("Send", name="note", value="1").text
    assert "a message with that id" in form.press("Send", name="paid", id="event-1").text
    assert "The run accepted" in form.press("Send", name="note", value="2").text

    assert (stored.messages().count(), LogEntry.objects.count()) == (3, 2)


def test_a_refused_message_is_said_to_be_refused_with_the_cause(operator):
    def body(flow):
        flow.receive("paid", timeout=0)
        flow.receive("done", timeout=None)

    run = start(body)
    form = operator.open(f"{JOBS}{run.id}/send/")
    assert "has timed out or was cancelled: paid" in form.text
    assert "refused the message “paid”: its wait" in form.press("Send", name="paid").text
    workflows.send("done", None, None, job_id=run.id)
    run_due_jobs()

    assert "The run has ended, so it refuses messages." in form.press("Send", name="done").text
    assert (stored.messages().count(), LogEntry.objects.count()) == (1, 0)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ({"name": ""}, "This field is required."),
        ({"name": "two words"}, "A name has up to 100 letters"),
        ({"value": "text"}, "This is not valid JSON."),
        ({"value": "NaN"}, "not finite"),
        ({"value": '{"$decimal": "x"}'}, "A value cannot be stored"),
        ({"value": f'"{"x" * 2**21}"'}, "A value cannot be stored"),
        ({"id": "x" * 500}, "An id follows the rules of a key"),
    ],
    ids=range(7),
)
def test_a_message_that_cannot_be_sent_comes_back_with_the_cause(operator, typed, cause):
    run = start(until_paid)

    page = operator.open(f"{JOBS}{run.id}/send/").press("Send", **{"name": "paid"} | typed)

    assert cause in page.text
    assert not stored.messages().exists()
    assert "The run accepted" in page.press("Send", name="paid").text


def test_only_a_post_with_the_permission_sends_and_only_to_a_run(operator, staff):
    run, plain = start(until_paid), echo.enqueue()
    other, url = staff("view_jobrecord", "replay_job", "discard_job"), f"{JOBS}{run.id}/send/"

    assert "Send a message" not in other.open(job_url(run.id)).labels
    assert other.open(url).status == other.post_with_token(url, {"name": "paid"}).status == 403
    assert operator.post(url, {"name": "paid"}).status == 403
    assert "you had to log in" in operator.open(url, name="paid", answered=1).text
    assert "Send a message" not in operator.open(job_url(plain.id)).labels
    assert "not a workflow's run" in operator.open(f"{JOBS}{plain.id}/send/").text
    assert not stored.messages().exists()


def test_a_running_run_can_be_interrupted(operator):
    run = declare_workflow(until_paid).enqueue()
    HandWorker().claim()
    store_events()

    page = operator.open(job_url(run.id)).follow("Cancel").press("Yes, cancel it")

    assert "may undo its work first" in page.text
    assert "is being interrupted" in page.follow("Interrupt").press("Yes, interrupt it").text
