import json
import os
import signal

import pytest

from django_delayq import get_queue
from tests.project.logs import chatter, chatter_async
from tests.project.tasks import echo, explode, flaky, mark
from tests.project.troubles import await_gate, log_in, open_gate
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_result


def lines_about(job, text):
    return [line for line in text.splitlines() if job.id in line]


@pytest.mark.quick
def test_the_banner_shows_redis_queues_and_tasks_but_no_password(burst, own_redis, configure):
    server = own_redis("--requirepass", "hunter2hunter2")
    configure(URL=server.url.replace("//", "//:hunter2hunter2@"))

    output = burst("--queues", "mail,orders").output

    assert server.url in output
    assert "mail, orders" in output
    assert "tests.project.tasks.cancel_unpaid" in output
    assert "hunter2" not in output


def test_each_attempt_is_one_line_and_v0_drops_only_the_successes(burst):
    for arguments, successes in (((), 1), (("-v0",), 0)):
        good, bad = echo.using(key=4711).enqueue(), explode.enqueue()

        output = burst(*arguments).output

        assert len(lines_about(good, output)) == successes
        assert output.count("key=4711: attempt 1 succeeded") == successes
        [line] = lines_about(bad, output)
        assert "ERROR" in line
        assert "dead letter: ValueError: boom (tasks.py:" in line
        assert "Traceback" not in output


def test_arguments_stay_out_of_the_log_even_when_an_error_repeats_them(burst):
    log_in.enqueue("somebody@example.com", "s3cr3t")
    failing = log_in.enqueue("somebody@example.com", password="s3cr3t", fail=True)

    output = burst("-v3").output

    assert "PermissionError: '***' is wrong for ***" in lines_about(failing, output)[0]
    assert "s3cr3t" not in output
    assert "somebody" not in output


def test_the_projects_own_logging_gets_each_line_once(burst, tmp_path):
    log = tmp_path / "project.log"
    job = echo.enqueue()

    worker = burst(
        LOGGING={
            "version": 1,
            "formatters": {"own": {"format": "OWN {name} {message}", "style": "{"}},
            "handlers": {
                "file": {"class": "logging.FileHandler", "filename": log, "formatter": "own"}
            },
            "root": {"handlers": ["file"]},
        }
    )

    [line] = lines_about(job, log.read_text())
    assert line.startswith("OWN django_delayq.worker ")
    assert lines_about(job, worker.output) == []


def logged_as_json(burst, log):
    burst(
        LOGGING={
            "version": 1,
            "disable_existing_loggers": False,
            "filters": {"job": {"()": "django_delayq.JobLogFilter", "default": "-"}},
            "formatters": {"json": {"()": "tests.project.logs.JsonFormatter"}},
            "handlers": {
                "file": {
                    "class": "logging.FileHandler",
                    "filename": log,
                    "formatter": "json",
                    "filters": ["job"],
                }
            },
            "root": {"handlers": ["file"]},
        }
    )
    return [json.loads(line) for line in log.read_text().splitlines()]


def test_a_record_about_a_job_carries_fields_but_no_argument(burst, tmp_path):
    good = echo.using(key=4711).enqueue("s3cr3t")
    bad = log_in.enqueue("somebody@example.com", password="s3cr3t", fail=True)
    late = echo.using(expires=0.001).enqueue()

    records = logged_as_json(burst, tmp_path / "log")

    def fields(job, *names):
        [record] = [record for record in records if record["job_id"] == job.id]
        return tuple(record[name] for name in names)

    assert fields(good, "task", "queue", "key", "attempt") == (echo.name, "default", "4711", 1)
    assert all(0 < seconds < 120 for seconds in fields(good, "duration", "lateness"))
    assert [fields(job, "outcome", "state", "error_type") for job in (good, bad, late)] == [
        ("succeeded", "succeeded", None),
        ("failed", "dead", "PermissionError"),
        ("expired", "expired", None),
    ]
    assert "s3cr3t" not in str(records)


def test_the_filter_names_the_job_in_what_a_task_logs(burst, tmp_path, configure):
    configure(IMPORTS=["tests.project.logs"])
    jobs = {task: task.using(key=7).enqueue() for task in (chatter, chatter_async)}

    records = logged_as_json(burst, tmp_path / "log")

    names = "job_id", "task", "queue", "key", "attempt"
    said = {r["message"]: [r[name] for name in names] for r in records if r["name"] == "chatter"}
    assert said == {
        "sync": [jobs[chatter].id, chatter.name, "default", "7", 1],
        "async": [jobs[chatter_async].id, chatter_async.name, "default", "7", 1],
        "outside": ["-"] * 5,
    }


def test_a_level_that_the_project_sets_is_kept(burst):
    good, bad = echo.enqueue(), explode.enqueue()

    worker = burst(LOGGING={"version": 1, "loggers": {"django_delayq": {"level": "ERROR"}}})

    assert [len(lines_about(job, worker.output)) for job in (good, bad)] == [0, 1]


def test_signals_follow_each_attempt_and_a_broken_receiver_changes_nothing(burst, journal):
    open_gate("open")
    recovers, dies, awaits = flaky.enqueue("x", 2), explode.enqueue(), await_gate.enqueue("open")

    burst(environment={"DELAYQ_TEST_SIGNALS": "1"})

    def sent(job, *fields):
        entries = [entry for entry in journal.entries("signal") if entry["job"] == job.id]
        return [tuple(entry[field] for field in fields) for entry in entries]

    assert sorted(sent(recovers, "label", "error")) == [
        ("job_failed", "ConnectionError"),
        ("job_started", None),
        ("job_started", None),
        ("job_succeeded", None),
    ]
    assert sent(dies, "label", "state", "task") == [
        ("job_started", "running", explode.name),
        ("job_failed", "dead", explode.name),
        ("job_dead", "dead", explode.name),
    ]
    assert sent(awaits, "label", "state") == [
        ("job_started", "running"),
        ("job_succeeded", "succeeded"),
    ]


def test_a_stuck_receiver_is_named_and_a_burst_waits_to_send_every_signal(manage, journal):
    jobs = echo.enqueue_many([()] * 2000)
    environment = {"DELAYQ_TEST_SLOW_RECEIVER": "1"}
    worker = manage("runqueue", "--burst", "-v0", "--grace", "0", environment=environment)
    worker.wait_for_output("slow or stuck")
    wait_for(lambda: get_queue().stats().running == 0)

    open_gate("receiver")

    assert worker.wait() == 0
    assert sorted(journal.labels("signal")) == [job.id for job in jobs]


def test_a_log_that_nobody_reads_strands_no_job(manage):
    echo.enqueue_many([()] * 5000)
    reader, writer = os.pipe()
    manage("runqueue", output=writer)
    os.close(writer)

    # It stops claiming, which leaves the rest to other workers.
    wait_for(lambda: (s := get_queue().stats()).running == 0 and 0 < s.ready < 4000, 30)

    os.close(reader)
    wait_for(lambda: get_queue().stats().ready == 0, 30)


def test_a_worker_whose_output_is_closed_still_replaces_a_child(manage, journal):
    reader, writer = os.pipe()
    manage("runqueue", output=writer, environment={"PYTHONUNBUFFERED": ""})
    os.close(writer)
    wait_for_result(mark.enqueue("first"))
    os.close(reader)

    for _ in range(2):
        child = journal.entries("ran")[-1]["pid"]
        os.kill(child, signal.SIGKILL)
        mark.enqueue("next").result(30)

    assert len({entry["pid"] for entry in journal.entries("ran")}) == 3
