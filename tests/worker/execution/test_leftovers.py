import pytest
from django.conf import settings
from django.contrib.auth.models import Group

from tests.project import leftovers
from tests.support.waiting import wait_for
from tests.support.workers import is_running

CLEAN = {
    "loop": None,
    "user": None,
    "urls": [None, "/"],
    "precision": 28,
    "autocommit": True,
    "has database": True,
}


@pytest.fixture(autouse=True)
def _leftovers_are_declared(_troubles_are_declared, configure):
    configure(IMPORTS=["tests.project.leftovers"])


def test_a_loop_left_running_fails_neither_its_own_commit_nor_a_later_job(burst):
    careless = [
        leftovers.start_a_loop.enqueue("plain"),
        leftovers.start_a_loop_atomically.enqueue("atomic"),
        leftovers.start_a_loop_atomically.enqueue("rolled back", fail=True),
    ]
    following = leftovers.describe_thread.enqueue()

    worker = burst("--threads", "1")

    assert following.result() == CLEAN
    assert [job.state for job in careless] == ["succeeded", "succeeded", "dead"]
    assert {group.name for group in Group.objects.all()} == {"plain", "atomic"}
    assert f"{careless[0].id} left an event loop running" in worker.output


def test_what_a_loop_left_running_drives_ends_while_the_worker_goes_on(manage):
    manage("runqueue")

    browser = leftovers.start_a_loop.enqueue("plain").result(30)

    wait_for(lambda: not is_running(browser), 30)
    assert leftovers.describe_thread.enqueue().result(30) == CLEAN


def test_a_job_inherits_no_loop_local_url_setting_precision_or_transaction_mode(burst):
    careless, following = leftovers.change_everything.enqueue(), leftovers.describe_thread.enqueue()

    burst("--threads", "1")

    assert "left a transaction open" in careless.info().error.message
    assert following.result() == CLEAN


# A statement that changes the session, a query that would show it, and the clean answer.
SESSION_CHANGES = [
    ("postgres", "SET search_path TO acme", "SELECT current_schema()", "public"),
    (
        "postgres",
        "select set_config('search_path', '', false)",
        "SELECT current_schema()",
        "public",
    ),
    ("postgres", "CREATE TEMP TABLE rows (n int)", "SELECT to_regclass('rows')", None),
    ("postgres", "SELECT pg_advisory_lock(7)", "SELECT pg_advisory_unlock(7)", False),
    ("default", "PRAGMA foreign_keys = OFF", "PRAGMA foreign_keys", 1),
]


@pytest.mark.postgres
def test_a_job_inherits_no_database_session(burst):
    jobs = []
    for alias, change, look, _ in SESSION_CHANGES:
        jobs += leftovers.execute.enqueue_many([(alias, change), (alias, look)])

    burst("--threads", "1")

    assert [job.result() for job in jobs][1::2] == [clean for *_, clean in SESSION_CHANGES]


@pytest.mark.postgres
def test_a_connection_is_kept_if_its_session_is_as_set_up_or_persistent(burst):
    statements = {
        "postgres": ["SET LOCAL search_path TO acme", "UPDATE auth_group\nSET name = name"],
        "persistent": ["SET search_path TO acme"],
    }
    pid = "SELECT pg_backend_pid()"
    runs = [
        leftovers.execute.enqueue_many((alias, query) for query in (pid, *queries, pid))
        for alias, queries in statements.items()
    ]
    postgres = {**settings.DATABASES["postgres"], "TIME_ZONE": "Asia/Tokyo"}
    databases = {"postgres": postgres, "persistent": {**postgres, "CONN_MAX_AGE": 60}}

    burst("--threads", "1", DATABASES={**settings.DATABASES, **databases})

    for jobs in runs:
        first, *_, last = (job.result() for job in jobs)
        assert first == last


def test_what_a_task_prints_shows_while_it_runs(manage, monkeypatch, journal):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    job = leftovers.print_and_wait.enqueue("half way")

    manage("runqueue").wait_for_output("half way")

    assert job.state == "running"
