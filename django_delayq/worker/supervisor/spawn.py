"""Where a new process starts. Django is not set up yet, so this module imports little."""

import fcntl
import multiprocessing
import os
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from ...core import discovery
from ...core.worker_names import owner_name
from ..runtime.config import WorkerConfig
from ..runtime.project import Project
from ..runtime.shared_state import SharedState

# Forking would copy the supervisor's threads' locks, and its connections.
context = multiprocessing.get_context("spawn")


def child_main(
    config: WorkerConfig,
    number: int,
    shared: SharedState,
    lifeline: Connection,
    project: Project,
) -> None:
    # In a group of its own, the child can be killed together with whatever its tasks start.
    os.setsid()
    _die_with_supervisor(lifeline)
    # Tasks that use multiprocessing get the platform's default, as they would anywhere else.
    multiprocessing.set_start_method(None, force=True)

    def work() -> None:
        from ..process.main import serve

        serve(config, owner_name(config.name, os.getpid(), number), shared)

    project.run(work)


def _die_with_supervisor(lifeline: Connection) -> None:
    """Nothing is ever written to the lifeline. It becomes readable when its other end closes."""
    if sys.platform == "linux":
        # The kernel then kills the group itself, even while a task holds the GIL.
        with suppress(OSError):
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def wait() -> None:
        lifeline.poll(None)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=wait, name="delayq-lifeline", daemon=True).start()


def check_main(project: Project) -> None:
    """Exits with 0 if the project, as it is on disk now, can start."""
    from django.core.management import CommandError
    from django.core.management.base import BaseCommand

    def check() -> None:
        discovery.import_all()
        try:
            BaseCommand().check()
        except CommandError as error:
            sys.exit(str(error))

    project.as_on_disk().run(check)
