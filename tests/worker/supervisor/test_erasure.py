"""Workers complete the erasures that their callers could not."""

from importlib import import_module

import pytest
from django.db import connection

from django_delayq import Outcome, forget
from tests.db.helpers import Mishaps, rows
from tests.formats.test_upgrade import Release, first_release  # noqa: F401
from tests.project.models import Effect
from tests.project.tasks import mark
from tests.support.dumps import keys_with, tables_with
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_entries, wait_for_state

SECRET = "zoe@example.org"
USER = Effect(pk=4711)


@pytest.fixture
def traces(redis_server):
    return lambda: keys_with(SECRET, redis_server.client) + tables_with(SECRET)


def test_a_job_that_only_redis_knew_in_an_outage_never_starts(
    redis_server, configure, burst, journal, traces
):
    configure(AUDIT="off")
    job = mark.using(about=USER).enqueue(SECRET)
    with Mishaps(redis_server.client).down():
        assert forget(about=USER) is Outcome.PENDING
    assert traces()

    burst()

    assert (journal.labels(), job.state) == ([], "cancelled")
    assert (traces(), rows()) == ([], 0)


@pytest.mark.parametrize("release", ["this", "first"])
def test_what_running_attempts_return_or_raise_is_erased(
    request, release, configure, manage, workers, journal, traces, tmp_path
):
    configure(IMPORTS=["tests.project.personal"])
    task, gate = import_module("tests.project.personal").spread.using(about=USER), tmp_path / "gate"
    jobs = [task.enqueue(SECRET, str(gate), fails) for fails in (False, True)]
    if release == "first":
        folder = request.getfixturevalue("first_release")
        Release(folder, manage, connection.settings_dict).start("runqueue")
    else:
        workers(1)
    wait_for_entries(journal, "began", 2)

    assert (forget(about=USER), traces()) == (Outcome.RUNNING, [])
    gate.touch()
    for job, state in zip(jobs, ["succeeded", "cancelled"], strict=True):
        wait_for_state(job, state)
    if release == "first":
        assert traces()
        workers(1)

    wait_for(lambda: rows() == 0, 30)
    assert (traces(), len(journal.entries("began"))) == ([], 2)
