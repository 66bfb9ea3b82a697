"""What any release has stored, this one opens. `python -m tests.formats` saves a version."""

from collections import Counter
from datetime import UTC, datetime

import pytest
from django.db import connections

from django_delayq import Outcome, Progress, Retry, SerializationError, forget, get_job, get_queue
from django_delayq.broker import MetricsStore, get_server
from django_delayq.models import JobRecord, OutboxRow
from tests.admin.browser import RECORDS, job_url
from tests.db.helpers import delayq, with_databases
from tests.formats.saved_data import FOLDER
from tests.project.models import Effect
from tests.support.waiting import wait_for
from tests.worker.helpers import history, wait_for_result

pytestmark = [with_databases, pytest.mark.postgres]

# Each job's state when it is opened, its state once a worker is done, and how often that runs it.
FATES = {
    "succeeded": ("succeeded", "succeeded", 0),
    "only a record": ("succeeded", "succeeded", 0),
    "masked": ("succeeded", "succeeded", 0),
    "succeeded at last": ("succeeded", "succeeded", 0),
    "dead": ("dead", "dead", 0),
    "discarded": ("discarded", "discarded", 0),
    "to replay": ("dead", "succeeded", 1),
    "to discard": ("dead", "discarded", 0),
    "cancelled": ("cancelled", "cancelled", 0),
    "superseded": ("cancelled", "cancelled", 0),
    "cancelled by a user": ("cancelled", "cancelled", 0),
    "expired": ("expired", "expired", 0),
    "timer": ("scheduled", "scheduled", 0),
    "keyed timer": ("scheduled", "scheduled", 0),
    "overdue timer": ("ready", "succeeded", 1),
    "with an audit level": ("ready", "succeeded", 1),
    "overdue debounced timer": ("ready", "succeeded", 1),
    "overdue and past its expiry": ("ready", "expired", 0),
    "sent from another database": ("scheduled", "scheduled", 0),
    "retrying": ("scheduled", "scheduled", 0),
    "on its last retry": ("ready", "dead", 1),
    "postponed": ("ready", "succeeded", 1),
    "deferred": ("ready", "succeeded", 1),
    "suspect": ("ready", "succeeded", 1),
    "running": ("running", "succeeded", 1),
    "running and cancelled": ("running", "cancelled", 0),
    "running and committed": ("running", "succeeded", 0),
    "holding a slot": ("running", "succeeded", 1),
    "waiting for a slot": ("waiting", "succeeded", 1),
    "within the rate": ("succeeded", "succeeded", 0),
    "waiting for the rate": ("waiting", "succeeded", 1),
    "first in its order": ("ready", "succeeded", 1),
    "second in its order": ("waiting", "succeeded", 1),
    "holding its group": ("scheduled", "scheduled", 0),
    "in a held group": ("waiting", "waiting", 0),
    "within its group's rate": ("succeeded", "succeeded", 0),
    "waiting for its group's rate": ("waiting", "succeeded", 1),
    "after a timer": ("waiting", "waiting", 0),
    "after a dead letter": ("waiting", "waiting", 0),
    "has news for a dependent": ("succeeded", "succeeded", 0),
    "not told yet": ("waiting", "succeeded", 1),
    "not linked yet": ("waiting", "succeeded", 1),
    "ready, low": ("ready", "succeeded", 1),
    "ready, medium": ("ready", "succeeded", 1),
    "ready, high": ("ready", "succeeded", 1),
    "cancelled when ready": ("cancelled", "cancelled", 0),
    "with context": ("ready", "succeeded", 1),
    "tick": ("ready", "succeeded", 1),
    "tick of a row": ("ready", "succeeded", 1),
    "paused": ("ready", "ready", 0),
    "lost": ("ready", "ready", 0),
    "succeeded, unrecorded": ("succeeded", "succeeded", 0),
    "dead, unrecorded": ("dead", "dead", 0),
    "enqueued, unrecorded": ("scheduled", "scheduled", 0),
    "sent, unrecorded": ("scheduled", "scheduled", 0),
    "to cancel by id": ("scheduled", "cancelled", 0),
    "to cancel by key": ("scheduled", "cancelled", 0),
    "to move by id": ("scheduled", "succeeded", 1),
    "to move by key": ("scheduled", "succeeded", 1),
    "unsent": ("pending", "succeeded", 1),
    "unsent timer": ("pending", "scheduled", 0),
    "unsent, debounced": ("pending", "succeeded", 1),
    "unsent, past its expiry": ("pending", "expired", 0),
    "unsent, to a taken key": ("pending", "cancelled", 0),
    "unsent, of a moved task": ("pending", "succeeded", 1),
    "unsent dependent": ("pending", "succeeded", 1),
    "unsent, first of two": ("pending", "succeeded", 1),
    "unsent, second of two": ("pending", "succeeded", 1),
    "unsent, in another database": ("pending", "succeeded", 1),
    "unanswered": ("ready", "succeeded", 1),
}


def states(saved):
    return {label: get_job(job_id).state for label, job_id in saved.items()}


def wait_for_states(saved, expected):
    def wrong():
        found = states({label: saved[label] for label in expected})
        return {label: state for label, state in found.items() if state != expected[label]}

    wait_for(lambda: not wrong(), 60, lambda: str(wrong()))


def test_every_job_opens_in_the_state_that_it_was_left_in(saved):
    assert states(saved) == {label: FATES[label][0] for label in saved}


def test_jobs_keep_their_details(saved, tasks):
    def info(label):
        return get_job(saved[label]).info()

    assert get_job(saved["succeeded"]).result(0) == tasks.EVERY_TYPE
    assert get_job(saved["only a record"]).result(0) == "kept"
    if "masked" in saved:
        with pytest.raises(SerializationError, match="held a secret"):
            get_job(saved["masked"]).result(0)
    keyed = tasks.echo.by_key(4711).info()
    assert (keyed.id, keyed.task, keyed.due_at) == (saved["keyed timer"], "echo", tasks.FAR_OFF)
    assert info("superseded").superseded_by == keyed.id
    assert (str(info("dead").error), info("dead").attempts) == ("ValueError: boom", 2)
    assert info("running").progress == Progress(1, 4, "pages")
    assert [info(f"ready, {name}").priority for name in ("low", "medium", "high")] == [-10, 0, 10]
    assert get_queue("paused").stats().paused
    assert MetricsStore(get_server(), "shop").totals()["echo"].metrics.succeeded == 90


@pytest.mark.parametrize("saved", [FOLDER / "2"], indirect=True)
def test_schedules_keep_their_details_and_can_be_changed(saved, tasks):
    fired, missed, paused = map(tasks.digest.get_schedule, ["fired", "missed", "paused"])
    assert (fired.args, fired.next_at) == ((tasks.EVERY_TYPE,), None)
    assert (fired.job_options().priority, fired.job_options().retry) == (5, Retry(2))
    # With another fingerprint, a worker would set the timer anew and drop the missed tick.
    missed.save()
    assert missed.next_at == datetime(2024, 6, 1, 10, tzinfo=UTC)
    assert (paused.every.total_seconds(), paused.resume()) == (90.5, True)
    assert (paused.next_tick - paused.origin) % 90_500 == 0

    forget(about=Effect(pk=7))

    assert tasks.digest.get_schedule("fired") is None
    assert get_job(saved["tick of a row"]).state == "cancelled"


def test_queues_count_and_list_their_jobs(saved):
    for name in ("shop", "mail", "paused"):
        queue = get_queue(name)
        for state in ("scheduled", "waiting", "ready", "running", "dead"):
            expected = {
                job_id
                for label, job_id in saved.items()
                if job_id.startswith(name) and FATES[label][0] == state
            }
            assert {job.id for job in queue.jobs(state)} == expected
            assert getattr(queue.stats(), state) == len(expected)


def test_records_keep_their_attempts(saved):
    dead = JobRecord.objects.get(pk=saved["dead"])
    assert (dead.task, dead.key, dead.state, dead.attempts) == ("echo", "dead", "dead", 2)
    assert (dead.error_type, dead.finished_at.year) == ("ValueError", 2024)
    assert "shop/tasks.py" in dead.traceback
    assert [attempt for kind, attempt in history(dead) if kind == "failed"] == [1, 2]
    assert JobRecord.objects.get(about="project.effect:4711").pk == saved["keyed timer"]
    assert JobRecord.objects.get(pk=saved["cancelled by a user"]).events.last().user == "admin"


def test_the_command_and_the_admin_show_every_job(saved, admin_client):
    for job_id in saved.values():
        assert job_id in delayq("show", job_id)
        page = admin_client.get(job_url(job_id))
        assert job_id in page.text


def test_the_admin_finds_a_task_s_failures(saved, admin_client):
    for label in ("dead", "succeeded at last", "discarded"):
        task = JobRecord.objects.get(pk=saved[label]).task
        page = admin_client.get(RECORDS, {"time": "failed", "task": task})
        assert saved[label] in page.text
        assert saved["succeeded"] not in page.text


def test_a_worker_relays_runs_and_records_it_all(
    records_on_each_database, saved, tasks, manage, journal
):
    manage("runqueue", "--queues", "shop,mail,paused")

    ends = {label: FATES[label][1] for label in saved}
    wait_for_states(saved, ends)
    runs = Counter(entry["id"] for entry in journal.entries("ran"))
    assert {label: runs[saved[label]] for label in saved} == {
        label: FATES[label][2] for label in saved
    }
    assert get_job(saved["unsent"]).result(0) == tasks.EVERY_TYPE
    assert get_job(saved["with context"]).result(0) == ["de", "Asia/Tokyo"]
    assert get_job(saved["running and committed"]).result(0) == 990
    assert get_job(saved["not told yet"]).result(0) == ["news"]
    # The saved tick, and the latest of those that were missed since.
    years = {2024, datetime.now(UTC).year}
    wait_for(lambda: {entry["year"] for entry in journal.entries("tick")} == years)
    if "tick of a row" in saved:
        assert get_job(saved["tick of a row"]).result(0) == tasks.EVERY_TYPE
        assert journal.labels("in order") == ["first", "second"]
        # The saved tick, which is in December in UTC, and the latest of the row that missed some.
        wait_for(lambda: sorted(journal.labels("digest")) == [6, 12], 30, journal.labels)

    def recorded():
        by_id = dict(JobRecord.objects.values_list("pk", "state"))
        return {label: by_id.get(job_id) for label, job_id in saved.items()}

    if "in a held group" in saved:
        # Only Redis knows that a due job waits for its group.
        ends["in a held group"] = "ready"
    wait_for(lambda: recorded() == ends, 30, lambda: str(recorded().items() - ends.items()))
    wait_for(lambda: not any(OutboxRow.objects.using(alias).exists() for alias in connections))


def test_jobs_can_be_moved_replayed_resumed_and_restored(saved, tasks, manage):
    assert tasks.echo.by_key(4711).reschedule(delay=0) == Outcome.APPLIED
    assert get_job(saved["timer"]).reschedule(delay=0) == Outcome.APPLIED
    assert get_job(saved["dead"]).replay() == Outcome.APPLIED
    assert get_queue("shop").discard(tasks.echo, ValueError) == 1
    get_queue("paused").resume()
    assert "lost: restored 1 unfinished job" in delayq("restore")

    manage("runqueue", "--queues", "shop,mail,paused,lost")

    assert wait_for_result(get_job(saved["timer"])) == tasks.EVERY_TYPE
    assert get_job(saved["after a timer"]).result(30) == [tasks.EVERY_TYPE, 4711]
    assert get_job(saved["after a dead letter"]).result(30) == ["revived"]
    wait_for_states(
        saved, {"paused": "succeeded", "lost": "succeeded", "dead, unrecorded": "discarded"}
    )


def test_every_unstarted_job_can_be_cancelled(saved):
    unstarted = {
        label: job_id
        for label, job_id in saved.items()
        if FATES[label][0] in ("pending", "scheduled", "waiting", "ready")
    }
    for job_id in unstarted.values():
        get_job(job_id).cancel()

    assert states(unstarted) == dict.fromkeys(unstarted, "cancelled")
    for name in ("shop", "mail", "paused"):
        stats = get_queue(name).stats()
        assert (stats.scheduled, stats.waiting, stats.ready) == (0, 0, 0)


def test_the_database_alone_brings_the_jobs_back(saved, tasks, redis_server, manage):
    redis_server.client.flushall()

    delayq("restore")

    assert tasks.echo.by_key(4711).info().id == saved["keyed timer"]
    assert get_queue("paused").stats().paused
    assert get_job(saved["dead"]).replay() == Outcome.APPLIED
    manage("runqueue", "--queues", "shop,mail")
    assert wait_for_result(get_job(saved["after a dead letter"])) == ["revived"]
    assert get_job(saved["with context"]).result(30) == ["de", "Asia/Tokyo"]
    wait_for_states(saved, {"on its last retry": "dead", "sent, unrecorded": "scheduled"})
