"""`--reload`: restarts the worker when the project's code changes."""

import math
import os
import sys
import sysconfig
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from django.apps import apps
from django.utils import autoreload

from ..runtime.config import WorkerConfig
from ..runtime.logs import log_executor, logger
from ..runtime.project import Project
from ..runtime.service import Service
from . import spawn

_CHECK_EVERY = 0.5


class Reloader(Service):
    """Unlike runserver's reloader, it lets jobs finish, and waits while the new code is broken."""

    is_critical = True  # another pass would not see the same change again

    def __init__(self, config: WorkerConfig) -> None:
        super().__init__("reloader")
        self.triggered = False
        self._project = Project.of_this_process(config.is_command)
        self._files = autoreload.StatReloader()
        # A module that only a task imports is never loaded in the supervisor.
        installed = [sysconfig.get_path(name) for name in ("purelib", "platlib")]
        for app in apps.get_app_configs():
            if not any(Path(app.path).is_relative_to(folder) for folder in installed):
                self._files.watch_dir(app.path, "**/*.py")
        self._since = time.time()
        self._times = dict(self._files.snapshot_files())
        # multiprocessing's helper process from before the last restart is still our child.
        with suppress(ChildProcessError):
            os.waitpid(-1, os.WNOHANG)

    def watch(self, stop_worker: Callable[[], None]) -> None:
        self._stop_worker = stop_worker
        self.start()

    def run_once(self) -> float:
        if not ((path := self._changed_file()) and _starts(self._project, path)):
            return _CHECK_EVERY
        logger.info("%s changed, so the worker restarts.", path)
        self.triggered = True
        self._stop_worker()
        return math.inf

    def restart(self) -> NoReturn:
        log_executor().flush(1)
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])

    def _changed_file(self) -> Path | None:
        before, self._times = self._times, dict(self._files.snapshot_files())
        for path, modified in self._times.items():
            if modified != before[path] if path in before else modified > self._since:
                return path
        return None


def _starts(project: Project, changed: Path) -> bool:
    process = spawn.context.Process(target=spawn.check_main, args=[project], daemon=True)
    project.start(process)
    process.join()
    if process.exitcode:
        logger.error("%s changed, but the project does not start. The old code runs on.", changed)
    return not process.exitcode
