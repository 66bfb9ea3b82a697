"""Real `manage.py` processes for the test project."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]


class Process:
    """`manage.py <arguments>` in a process group of its own, with its output in a file."""

    def __init__(self, arguments, settings, log, environment=None, output=None):
        self._log = log
        environment = {
            **os.environ,
            "DJANGO_SETTINGS_MODULE": "tests.project.settings",
            "DELAYQ_TEST_SETTINGS": json.dumps(settings, default=str),
            **(environment or {}),
        }
        with log.open("wb") as file:
            self.popen = subprocess.Popen(
                [sys.executable, "-m", "tests.project.manage", *arguments],
                cwd=ROOT,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output or file,
                stderr=output or file,
                start_new_session=True,
            )
        self.pid = self.popen.pid

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def wait_for_output(self, text, count=1):
        wait_for(lambda: self.output.count(text) >= count, 30, lambda: f"{text!r} in {self.output}")

    def signal_group(self, number):
        os.killpg(self.pid, number)

    def wait(self, timeout=60):
        return self.popen.wait(timeout)

    def stop(self):
        self.popen.send_signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def report(self):
        """Its output, and enough to tell a hang from a slow machine. This may end its children."""
        lines = [f"--- process {self.pid}", self.output[-6000:]]
        if self.popen.poll() is not None:
            return "\n".join([*lines, f"It has ended with status {self.popen.returncode}."])
        parent = psutil.Process(self.pid)
        for process in (parent, *parent.children()):
            with suppress(psutil.NoSuchProcess):
                used, age = sum(process.cpu_times()[:2]), time.time() - process.create_time()
                lines.append(f"{process.pid} is {process.status()}, {used:.1f} of {age:.0f} s busy")
                lines.append(self._stacks_of(process))
        return "\n".join(lines)

    def _stacks_of(self, process):
        before = len(self.output)
        process.send_signal(signal.SIGUSR1)
        # Nothing tells when faulthandler is done, and one that is stopped never answers.
        time.sleep(0.3)
        stacks = self.output[before:].splitlines()
        return "\n".join(line for line in stacks if line and "/threading.py" not in line)


def is_running(pid):
    """False for a zombie too, which nothing may be there to collect in a container."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
