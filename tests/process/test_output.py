from tests.process.helpers import with_databases
from tests.project.tasks import echo, explode, flaky
from tests.project.troubles import await_gate, log_in, open_gate

pytestmark = with_databases


def lines_about(job, text):
    return [line for line in text.splitlines() if job.id in line]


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
