import pytest

from tests.core.hooks import flows, jobs
from tests.core.hooks.conftest import JOBS
from tests.core.hooks.test_tracing import EMAIL, IBAN, SECRETS, TOKEN
from tests.project.tasks import echo

CALL = EMAIL, IBAN, {"X-Token": TOKEN}


@pytest.fixture(autouse=True)
def _sentry_is_set_up(_jobs_are_declared, configure):
    configure(IMPORTS=[JOBS, "tests.core.hooks.reported"])


def events_of(journal, job):
    events = journal.labels("event")
    return [event for event in events if event.get("tags", {}).get("job_id") == job.id]


def test_a_dead_letter_is_one_event_with_its_traceback_and_no_secret(burst, journal):
    first, second = jobs.charge.enqueue(*CALL), jobs.charge.using(key=2).enqueue(*CALL)
    declined, refund = jobs.charge.enqueue(*CALL, declined=True), jobs.refund.enqueue(*CALL)
    jobs.look_until.enqueue(2)

    output = burst(environment={"EVENT_LEVEL": "ERROR"}).output

    events = [events_of(journal, job)[0] for job in (first, second, declined, refund)]
    assert len(journal.labels("event")) == 4
    assert [event["fingerprint"][1:] for event in events] == [
        [jobs.charge.name, "ConnectionError"],
        [jobs.charge.name, "ConnectionError"],
        [jobs.charge.name, "PermissionError"],
        [jobs.refund.name, "ConnectionError"],
    ]
    event = events[0]
    assert event["tags"] == {"job_id": first.id, "task": jobs.charge.name, "queue": "default"}
    assert (event["level"], event["logger"]) == ("error", "django_delayq.worker")
    assert (event["transaction"], event["extra"]["attempt"]) == (jobs.charge.name, 1)
    cause, error = event["exception"]["values"]
    assert (cause["type"], cause["value"]) == ("OSError", "sent *** and *** ***")
    assert (error["type"], error["value"]) == ("ConnectionError", "no charge for *** on ***")
    frames = error["stacktrace"]["frames"]
    assert [(f["function"], f["in_app"]) for f in frames] == [("charge", True), ("call_bank", True)]
    assert frames[-1]["context_line"].strip() == "raise error from cause"
    assert not [secret for secret in SECRETS if secret in str(events)]
    assert second.id not in str(event)
    assert first.id not in str(events[1:])
    assert "Traceback" not in output


def test_events_get_out_of_a_recycled_child_that_cannot_exit_and_of_the_supervisor(burst, journal):
    retried, expired = jobs.look_until.enqueue(2), echo.using(expires=0.001).enqueue(IBAN)
    jobs.leave_a_thread.enqueue()
    crashed = jobs.crash_once.using(priority=-1).enqueue(IBAN)

    burst(
        "--threads", "1", "--max-jobs", "3", "--grace", "0", environment={"EVENT_LEVEL": "WARNING"}
    )

    events = [event for job in (retried, expired, crashed) for event in events_of(journal, job)]
    assert [(event["level"], event["fingerprint"][2]) for event in events] == [
        ("warning", "ConnectionError"),
        ("warning", "expired"),
        ("warning", "django_delayq.worker.verdicts.WorkerLost"),
    ]
    assert IBAN not in str(journal.labels("event"))


def test_a_wait_is_no_event_and_a_runs_event_has_no_secret_of_its_steps(burst, journal, configure):
    configure(IMPORTS=[flows.__name__, "tests.core.hooks.reported"])
    waiting = flows.patient.enqueue()
    runs = [flows.careless.enqueue(how) for how in ("body", "inline", "own job")]
    hasty = flows.hasty.enqueue(EMAIL)
    for run in [*runs, hasty]:
        run.send("iban", IBAN)

    burst(environment={"EVENT_LEVEL": "WARNING"})

    assert (waiting.state, events_of(journal, waiting)) == ("waiting", [])
    body, *steps = (events_of(journal, run)[-1]["exception"]["values"][-1] for run in runs)
    assert body["value"] == "no account for *** and ***"
    assert [step["value"].split(": ")[-1] for step in steps] == ["no payment from *** for ***"] * 2
    inline = events_of(journal, runs[1])[0]
    assert (inline["level"], inline["transaction"]) == ("warning", flows.pay.name)
    assert inline["exception"]["values"][0]["stacktrace"]["frames"][-1]["function"] == "pay"
    assert "without receiving" in events_of(journal, hasty)[0]["logentry"]["formatted"]
    sent = str(journal.labels("event"))
    assert not [secret for secret in (IBAN, EMAIL, "ydobemos") if secret in sent]
