import threading
from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command
from django.db import connections
from django.utils import timezone

from django_delayq.models import JobRecord
from tests.project.tasks import echo, mark
from tests.project.troubles import send_mail_next
from tests.support.waiting import wait_for


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--queues", "male"], "'male' is not declared. Did you mean 'mail'?"),
        (["--threads", "0"], "--threads must be from 1"),
        (["--processes", "-1"], "--processes must be from 1"),
        (["--grace", "nan"], "--grace must be 0 or more"),
        (["--time-limit", "0"], "--time-limit must be more than 0"),
        (["--time-limit", "9", "--reload"], "--time-limit cannot be used with --reload"),
        (["--max-jobs", "0"], "--max-jobs must be 1 or more"),
        (["--max-memory", "-5"], "--max-memory must be 1 or more"),
        (["--burst", "--reload"], "cannot be used with --reload"),
    ],
)
def test_a_wrong_option_is_refused_with_its_cause(arguments, message):
    with pytest.raises(CommandError) as refusal:
        call_command("runqueue", *arguments)

    assert message in str(refusal.value)


def test_a_wrong_password_ends_the_worker_instead_of_being_retried(manage, own_redis, configure):
    server = own_redis("--requirepass", "right")
    configure(URL=server.url.replace("//", "//:mistaken@"))

    worker = manage("runqueue")

    assert worker.wait() == 1
    assert "refused the user name or password" in worker.output
    assert "mistaken" not in worker.output


def test_risky_redis_settings_are_named_with_their_fix(burst, own_redis):
    own_redis("--maxmemory-policy", "allkeys-lru")

    output = burst().output

    assert "maxmemory-policy noeviction" in output
    assert "appendonly yes" in output


def test_a_hidden_policy_does_not_block_the_start(burst, own_redis):
    server = own_redis("--maxmemory-policy", "allkeys-lru")
    server.client.execute_command("ACL SETUSER default -config -info")
    job = echo.enqueue("ran")

    output = burst().output

    assert job.state == "succeeded"
    assert "maxmemory" not in output


def test_a_process_that_cannot_start_ends_the_worker_with_its_error(manage, configure, tmp_path):
    (tmp_path / "picky.py").write_text(
        "import multiprocessing\n"
        "assert multiprocessing.parent_process() is None, 'not in a child'\n"
    )
    configure(IMPORTS=["picky"])

    worker = manage("runqueue", environment={"PYTHONPATH": str(tmp_path)})

    assert worker.wait() == 1
    assert "not in a child" in worker.output


def test_a_burst_runs_what_is_due_and_what_that_enqueues_and_stores_the_records(burst, journal):
    later = mark.using(delay=3600).enqueue("later")
    send_mail_next.enqueue_many((n,) for n in range(1000))

    burst("-v0", "--processes", "2")

    assert sorted(journal.labels()) == list(range(1000))
    assert JobRecord.objects.filter(state="succeeded").count() == 2000
    assert JobRecord.objects.get(pk=later.id).state == "scheduled"


def test_a_burst_fails_when_redis_is_down(manage, own_redis):
    own_redis().stop()

    worker = manage("runqueue", "--burst")

    assert worker.wait() == 1
    assert "cannot be reached" in worker.output
    assert "Traceback" not in worker.output


def test_a_burst_that_cannot_store_records_says_why_and_keeps_them(manage, burst):
    job = echo.enqueue("ran")

    with connections["default"].cursor() as cursor:
        cursor.execute("ALTER TABLE django_delayq_jobrecord RENAME TO missing")
        try:
            worker = manage("runqueue", "--burst")
            assert worker.wait() == 1
        finally:
            cursor.execute("ALTER TABLE missing RENAME TO django_delayq_jobrecord")

    assert "manage.py migrate" in worker.output
    assert job.state == "succeeded"
    burst()
    assert JobRecord.objects.get(pk=job.id).state == "succeeded"


def test_a_burst_called_from_a_test_uses_the_tests_redis_and_database(journal):
    job = mark.enqueue("in a child")

    call_command("runqueue", burst=True, verbosity=0)

    assert journal.labels() == ["in a child"]
    assert JobRecord.objects.get(pk=job.id).state == "succeeded"


def test_a_burst_leaves_no_thread_at_work_in_the_process_that_called_it():
    before = set(threading.enumerate())
    call_command("runqueue", burst=True, verbosity=0)

    # The one that writes log lines is shared by all calls, and idle.
    wait_for(lambda: {new.name for new in set(threading.enumerate()) - before} <= {"delayq-log"})


def test_a_worker_prunes_records_past_their_retention(burst, manage):
    old, new = echo.enqueue(), echo.enqueue()
    burst()
    JobRecord.objects.filter(pk=old.id).update(finished_at=timezone.now() - timedelta(days=8))

    manage("runqueue")

    wait_for(lambda: [record.pk for record in JobRecord.objects.all()] == [new.id])


def test_a_process_that_keeps_being_killed_while_starting_ends_a_burst(manage, configure, tmp_path):
    (tmp_path / "doomed.py").write_text(
        "import multiprocessing, os\nif multiprocessing.parent_process(): os.kill(os.getpid(), 9)\n"
    )
    configure(IMPORTS=["doomed"])

    worker = manage("runqueue", "--burst", environment={"PYTHONPATH": str(tmp_path)})

    assert worker.wait() == 1
    assert worker.output.count("killed by SIGKILL while starting") == 3
