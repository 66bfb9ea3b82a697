"""`make chaos` with few jobs: every kind of fault once."""

import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from tests.support.waiting import wait_for
from tests.support.workers import ROOT, is_running
from tests.tools.chaos.rig import descendants
from tests.tools.chaos.timeline import Kind
from tests.tools.chaos.verdict import Check, Count

pytestmark = [pytest.mark.timeout(300), pytest.mark.slow]

EXERCISED = [
    *(Count.EFFECTS, Count.FOLLOW_UPS, Count.ROLLED_BACK, Count.CANCELS, Count.MOVES),
    *(Count.DEPENDENTS, Count.FORSAKEN, Count.EXCLUSIVE, Count.PACED, Count.EXPIRED),
    *(Count.TICKS, Count.PAUSES, Count.UNSENT, Count.HANDLERS, Count.AFTER_FAILURE),
    *(Count.ROW_CHANGES, Count.ROW_TICKS, Count.ORDERED_AGAIN, Count.GROUP_PACED, Count.HOLDS),
]


class Chaos:
    def __init__(self, log, arguments):
        self._log = log
        self._seen = set()
        command = [sys.executable, "-m", "tests.tools.chaos", "--jobs", "1500", *arguments]
        with log.open("wb") as file:
            self.popen = subprocess.Popen(command, cwd=ROOT, stdout=file, stderr=file)

    @property
    def output(self):
        return self._log.read_text()

    def watch_until(self, condition):
        def look():
            if self.popen.poll() is None:
                self._seen.update(descendants(self.popen))
            # Listing processes is costly, and the run needs the cores.
            time.sleep(0.2)
            return condition()

        wait_for(look, 240, lambda: self.output)

    def wait(self):
        self.watch_until(lambda: self.popen.poll() is not None)
        return self.popen.returncode

    def figure(self, name):
        row = re.search(rf"^  {name} +([\d,]+)$", self.output, re.MULTILINE)
        assert row, self.output
        return int(row[1].replace(",", ""))

    def survivors(self):
        return [each for each in self._seen if each.is_running() and is_running(each.pid)]


@pytest.fixture
def chaos(tmp_path):
    runs = []

    def start(*arguments):
        runs.append(Chaos(tmp_path / "output", arguments))
        return runs[-1]

    yield start
    for run in runs:
        run.popen.terminate()
        run.wait()
        for process in run.survivors():
            with suppress(psutil.NoSuchProcess):
                process.kill()


def test_with_the_outbox_no_guarantee_is_broken(chaos):
    run = chaos()

    assert run.wait() == 0, run.output
    assert all(run.figure(kind) > 0 for kind in Kind)
    assert run.figure(Count.ACCEPTED) >= 1500
    assert [count for count in EXERCISED if run.figure(count) == 0] == []
    assert run.survivors() == []


def test_without_the_outbox_jobs_are_found_lost(chaos):
    run = chaos("--no-outbox", "--patience", "2")

    assert run.wait() == 1
    assert run.figure(Check.LOST) > 0
    assert "enqueue of this job" in run.output
    assert run.survivors() == []
    shutil.rmtree(re.search(r"Logs and ledger are in (.+)", run.output)[1])


def test_ctrl_c_leaves_no_process_behind(chaos):
    run = chaos()
    run.watch_until(lambda: "jobs accepted" in run.output or run.popen.poll() is not None)
    assert run.survivors(), run.output

    run.popen.send_signal(signal.SIGINT)

    assert run.wait() == 1
    assert run.output.endswith("Interrupted.\n")
    assert run.survivors() == []
