"""Groups, expected errors and spent retries on a real worker, as each of its reports shows them."""

import re

from django_delayq import get_queue
from django_delayq.broker import MetricsStore, get_server
from tests.db.helpers import delayq
from tests.project.endings import fetch, poll, reserve, upload
from tests.project.models import Effect

PASSWORD = "correct-horse-battery"
TASKS = "tests.project.endings"


def test_every_report_names_the_cause_and_no_secret(
    burst, configure, journal, admin_client, redis_server
):
    configure(
        IMPORTS=[TASKS, "tests.core.hooks.reported", "tests.core.hooks.traced"],
        CONTEXT=["django_delayq.tracing.OpenTelemetryHook"],
    )
    jobs = grouped, expected, spent = [task.enqueue(PASSWORD) for task in (fetch, reserve, upload)]

    log = burst(environment={"EVENT_LEVEL": "ERROR"}).output

    ends = [("dead", 2), ("discarded", 1), ("dead", 4)]
    assert [(job.state, job.attempts) for job in jobs] == ends
    assert (Effect.objects.count(), journal.labels("uploading")) == (0, [False] * 3 + [True])
    assert sorted(journal.labels("heard")) == [
        ["ConnectionRefusedError", PASSWORD],
        ["ExceptionGroup", PASSWORD],
    ]

    group_line = (
        r"ConnectionError: refused \*+ \(endings.py:\d+\), with 1 other error: TimeoutError"
    )
    assert re.search(f"ERROR .*{grouped.id}.*{group_line}", log)
    assert re.search(f"INFO .*{expected.id}.*is now discarded: {TASKS}.SoldOut: no seat", log)
    assert re.search(f"ERROR .*{spent.id}.*dead letter: ConnectionRefusedError: throttled", log)

    events = journal.labels("event")
    assert {
        (event["fingerprint"][2], event["exception"]["values"][-1]["type"]) for event in events
    } == {("ConnectionError",) * 2, ("ConnectionRefusedError",) * 2}
    spans = [span["attributes"] for span in journal.labels("span")]
    assert {(span["delayq.outcome"], span.get("error.type")) for span in spans} == {
        ("failed", "ConnectionError"),
        ("failed", "ConnectionRefusedError"),
        ("discarded", None),
    }
    totals = MetricsStore(get_server(), "default").totals()
    counts = [totals[task.name].metrics for task in (fetch, reserve, upload)]
    assert [(each.failed, each.dead, each.duration.count) for each in counts] == [
        (2, 1, 2),
        (0, 0, 1),
        (4, 1, 4),
    ]
    assert [each.discarded for each in counts] == [0, 1, 0]

    shown = [delayq("show", job.id, "-v2") for job in jobs]
    pages = [
        admin_client.get(f"/admin/django_delayq/jobrecord/{job.id}/change/").text for job in jobs
    ]
    for texts in (shown, pages):
        for text, message in zip(texts, ["refused", "no seat for", "throttled"], strict=True):
            assert f"{message} ***" in text
    assert PASSWORD not in str([log, events, journal.labels("span"), shown, pages])

    redis_server.client.flushall()
    delayq("restore")
    assert [(job.state, job.attempts) for job in jobs] == ends
    assert get_queue().replay(error=ConnectionError) == 2


def test_a_job_that_enqueued_its_successor_is_retried_however_its_attempt_ends(burst, configure):
    configure(IMPORTS=[TASKS])
    troubles = ["kill", "raise", "postpone", "hang"]
    jobs = [poll.using(key=trouble).enqueue(trouble) for trouble in troubles]

    burst("--threads", "1")

    assert [(job.state, job.attempts) for job in jobs] == [("succeeded", 2)] * 4
    assert [poll.by_key(trouble).state for trouble in troubles] == ["scheduled"] * 4
    assert get_queue().stats().scheduled == 4
