"""A worker that a cron trigger starts, on a host that soon ends it."""

import subprocess
import sys

from django_delayq.models import JobRecord
from tests.project.tasks import echo
from tests.project.troubles import wait_at_gate
from tests.support.servers import HOST, free_port
from tests.support.waiting import wait_for
from tests.support.workers import ROOT
from tests.worker.helpers import history


def test_a_burst_stops_at_its_time_limit_with_its_records_stored_and_no_job_lost(burst, journal):
    quick, endless, last = echo.enqueue(), wait_at_gate.enqueue("never"), echo.enqueue()
    limits = iter(["3", "10", "40"])

    def has_begun():
        # A busy machine may spend a whole limit on starting.
        worker = burst("--time-limit", next(limits), "--grace", "0.5", "--threads", "1")
        assert "The time limit is up" in worker.output
        return journal.entries("began")

    wait_for(has_begun, 120)

    assert [job.state for job in (quick, endless, last)] == ["succeeded", "ready", "ready"]
    assert history(JobRecord.objects.get(pk=endless.id))[-1] == ("interrupted", 1)


def test_a_worker_with_a_time_limit_does_not_wait_for_redis_past_it(manage, configure):
    configure(URL=f"redis://{HOST}:{free_port()}")

    worker = manage("runqueue", "--time-limit", "0.3")

    assert worker.wait() == 1
    assert "cannot be reached" in worker.output


WITHOUT_SHARED_MEMORY = """
import os

def hide(function):
    def call(path, *arguments, **options):
        return function("/nonexistent" if path == "/dev/shm" else path, *arguments, **options)
    return call

os.access, os.statvfs = hide(os.access), hide(os.statvfs)

from django_delayq.worker.runtime.shared_state import SharedState

print(SharedState(10).attempts())
"""


def test_a_host_needs_no_dev_shm():
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_SHARED_MEMORY], cwd=ROOT)

    assert output == b"{}\n"
