"""A started program with all its descendants."""

import os
import signal
import subprocess
from contextlib import suppress

import psutil

from tests.support.waiting import wait_for


class Tree:
    def __init__(self, command, folder, variables, log, **pipes):
        self._log = log
        with log.open("ab") as output:
            self.popen = subprocess.Popen(
                command,
                cwd=folder,
                env=variables,
                text=True,
                start_new_session=True,
                **{"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, **pipes},
            )
        self._root = psutil.Process(self.popen.pid)

    @property
    def output(self):
        return self._log.read_text(errors="replace")[-2000:]

    def cpu_seconds(self):
        return cpu_seconds(self.popen.pid)

    def own_cpu_seconds(self):
        """Without its descendants."""
        times = self._root.cpu_times()
        return times.user + times.system

    def resident_bytes(self):
        return sum(self._each(lambda process: process.memory_info().rss))

    def stop(self):
        self._root.terminate()
        wait_for(self.has_ended, 30)
        self.kill()

    def kill(self):
        """As if its machine had failed: children that lead groups of their own go too."""
        if self.popen.returncode is not None:
            return
        # Frozen first, so that none starts another or sees a sibling die.
        self._each(psutil.Process.suspend)
        self._each(psutil.Process.kill)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()

    def has_ended(self):
        # Not poll(), which would free the group's id before `kill` has used it.
        return self._root.status() == psutil.STATUS_ZOMBIE

    def _each(self, function):
        return _each(self._root, function)


def cpu_seconds(pid):
    """Of a process and its descendants, those that have ended included."""
    return sum(
        times.user + times.system + times.children_user + times.children_system
        for times in _each(psutil.Process(pid), psutil.Process.cpu_times)
    )


def _each(root, function):
    answers = []
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            answers.append(function(process))
    return answers
