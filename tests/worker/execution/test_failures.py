import pytest

from django_delayq import (
    JobFailed,
    Retry,
    SerializationError,
    delayed_task,
    get_queue,
)
from django_delayq.models import JobRecord
from django_delayq.worker.execution.error_policy import MAX_POSTPONEMENTS
from django_delayq.worker.execution.outcomes import MAX_DEFERRALS
from tests.project.tasks import echo, flaky, mark
from tests.project.troubles import ERRORS, athrow, postpone, return_junk, throw
from tests.support.waiting import wait_for
from tests.worker.helpers import history, wait_for_result, wait_for_state


@pytest.mark.quick
def test_values_are_unchanged_through_delay_retry_death_and_replay(manage, journal):
    value = [10**30, [], {}, {1: "a"}, 0.1 + 0.2]
    job = flaky.using(delay=0.05).enqueue(value, succeed_on=6)
    manage("runqueue")
    with pytest.raises(JobFailed, match="ConnectionError: attempt 3 failed"):
        wait_for_result(job)

    assert job.replay() == "applied"

    # The sixth attempt is the replay's third, so the replay had its whole budget again.
    assert repr(job.result(30)) == repr(value)
    assert journal.labels() == [repr(value)] * 6


def test_a_retry_waits_for_its_backoff(manage, journal):
    job = flaky.using(retry=Retry(delays=[0.2, 0.6])).enqueue("x", succeed_on=3)
    manage("runqueue")

    wait_for_result(job)

    first, second, third = (entry["time"] for entry in journal.entries("ran"))
    assert second - first >= 0.2
    assert third - second >= 0.6


def test_only_errors_that_the_policy_covers_are_retried(burst):
    on_lookup = Retry(2, backoff=0, on=(LookupError,))
    covered = throw.using(retry=on_lookup).enqueue("key")
    uncovered = throw.using(retry=on_lookup).enqueue("nul")
    fatal = throw.using(retry=Retry(2, backoff=0)).enqueue("fatal")

    burst()

    outcomes = [(job.state, job.attempts) for job in (covered, uncovered, fatal)]
    assert outcomes == [("dead", 3), ("dead", 1), ("dead", 1)]


def test_retry_after_spends_no_retry_but_cannot_loop_for_ever(burst):
    patient, endless, later = postpone.enqueue(5), postpone.enqueue(10**6), postpone.enqueue(1, 600)

    burst()

    assert (patient.state, patient.attempts) == ("succeeded", 6)
    assert (endless.state, endless.attempts) == ("dead", MAX_POSTPONEMENTS + 1)
    assert later.state == "scheduled"


def test_nothing_that_a_task_raises_stops_its_process(burst, journal):
    mark.using(priority=1).enqueue("first")
    jobs = {(task, kind): task.enqueue(kind) for task in (throw, athrow) for kind in ERRORS}
    mark.enqueue("last")

    burst()

    assert {(job.state, job.attempts) for job in jobs.values()} == {("dead", 1)}
    assert {"first", "last"} <= set(journal.labels())
    assert len({entry["pid"] for entry in journal.entries()}) == 1
    assert str(jobs[throw, "exit"].info().error) == "SystemExit: 3"
    assert "RetryAfter's delay" in jobs[throw, "bad postponement"].info().error.message


@pytest.mark.parametrize(
    ("kind", "reason"), [("object", "type object"), ("huge", "too big"), ("model", "auth.Group")]
)
def test_a_result_that_cannot_be_carried_does_not_rerun_the_job(burst, journal, kind, reason):
    job = return_junk.enqueue(kind)

    worker = burst("-v0")

    assert job.state == "succeeded"
    assert journal.labels() == [kind]
    assert reason in worker.output
    with pytest.raises(SerializationError, match=reason):
        job.result()


def test_a_nul_or_a_huge_message_gives_a_clean_record(burst, journal, records_on_postgres):
    nul, huge = throw.enqueue("nul"), throw.enqueue("huge")

    worker = burst()

    assert sorted(journal.labels()) == ["huge", "nul"]
    assert JobRecord.objects.get(pk=nul.id).error == "ValueError: before\ufffdafter \ufffd"
    record = JobRecord.objects.get(pk=huge.id)
    assert record.state == "dead"
    assert "in throw" in record.traceback
    assert len(record.error) + len(record.traceback) < 20_000
    assert len(worker.output) < 20_000


def test_every_attempt_is_in_the_record(burst, records_on_each_database):
    job = flaky.enqueue("x", succeed_on=2)

    burst()

    record = JobRecord.objects.get(pk=job.id)
    assert (record.state, record.attempts, record.result) == ("succeeded", 2, '"x"')
    assert history(record) == [
        ("enqueued", 0),
        ("started", 1),
        ("failed", 1),
        ("started", 2),
        ("succeeded", 2),
    ]
    failed = record.events.get(kind="failed")
    assert failed.worker
    assert record.enqueued_at <= failed.started_at <= failed.at
    assert failed.duration > 0
    assert 'raise ConnectionError(f"attempt' in failed.traceback


def test_unreadable_entries_are_set_aside_and_the_next_job_runs(burst, redis_server):
    client, jobs_key = redis_server.client, "delayq:{default}:jobs"
    planted = {}
    for payload in (b'[["unfinished', b'[["\xff\xfe"]]', b'{"not": "a call"}'):
        job = echo.enqueue("replaced")
        token = job.id.rpartition(".")[2]
        head = client.hget(jobs_key, token).rpartition(b"\n")[0]
        client.hset(jobs_key, token, head + b"\n" + payload)
        planted[job.id] = payload.decode(errors="backslashreplace")
    client.rpush("delayq:{default}:ready:0", "an entry that the repair of the indexes drops")
    good = echo.enqueue("fine")

    burst()

    assert good.result() == "fine"
    kept = dict(JobRecord.objects.filter(state="dead").values_list("job_id", "payload"))
    assert {job.id for job in get_queue().jobs("dead")} == set(kept)
    assert kept == planted


def test_a_task_that_the_worker_lacks_is_deferred_and_never_imported(manage, scratch_registry):
    @delayed_task(name="os.abort")
    def only_known_here():
        raise AssertionError

    job = only_known_here.enqueue()
    worker = manage("runqueue")
    worker.wait_for_output("was deferred")
    wait_for(lambda: job.attempts == 0)

    # Each further deferral would wait twice as long, so the test brings them forward.
    wait_for(lambda: job.reschedule(delay=0) == "not_found", 30)

    wait_for_state(job, "dead")
    worker.wait_for_output("was deferred", MAX_DEFERRALS)
    assert "no task named 'os.abort'" in job.info().error.message
