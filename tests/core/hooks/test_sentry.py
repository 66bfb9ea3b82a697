import pytest

from tests.core.hooks import jobs
from tests.core.hooks.conftest import JOBS
from tests.core.hooks.test_tracing import EMAIL, IBAN, SECRETS, TOKEN
from tests.project.tasks import echo

CALL = EMAIL, IBAN, {"X-Token": TOKEN}


@pytest.fixture(autouse=True)
def _sentry_is_set_up(_jobs_are_declared, configure):
    configure(IMPORTS=[JOBS, "tests.core.hooks.reported"])


def events_of(journal, job):
    return [event for event in journal.labels("event") if event["extra"].get("job_id") == job.id]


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
