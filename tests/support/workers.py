"""Real `manage.py` processes for the test project."""

import json
import os
import signal
import subprocess
import sys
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


def is_running(pid):
    """False for a zombie too, which nothing may be there to collect in a container."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
