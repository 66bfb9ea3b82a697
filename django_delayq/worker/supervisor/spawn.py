"""Where a new process starts. Django is not set up yet, so this module imports little."""

import fcntl
import multiprocessing
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import django
from django.conf import settings

from ...core import key_spaces
from ..runtime.config import WorkerConfig
from ..runtime.shared_state import SharedState

# Forking would copy the supervisor's threads' locks, and its connections.
context = multiprocessing.get_context("spawn")


class InheritedSettings(NamedTuple):
    """Settings that a test run changes in memory. Without them, a child would use real data."""

    delayq: Any
    database_names: dict[str, Any]
    key_space: str

    @classmethod
    def of_this_process(cls) -> "InheritedSettings":
        names = {alias: db["NAME"] for alias, db in settings.DATABASES.items() if "NAME" in db}
        return cls(getattr(settings, "DELAYQ", {}), names, key_spaces.current())

    def apply(self) -> None:
        settings.DELAYQ = self.delayq
        key_spaces.inherit(self.key_space)
        for alias, name in self.database_names.items():
            if alias in settings.DATABASES:
                settings.DATABASES[alias]["NAME"] = name


def owner_name(pid: int, nonce: str) -> str:
    """What Redis and the records call a process. The nonce tells apart two with the same pid."""
    host = "".join(char for char in socket.gethostname() if char.isalnum() or char in ".-_")
    return f"{host[:64]}:{pid}:{nonce}"


def child_main(
    config: WorkerConfig,
    nonce: str,
    shared: SharedState,
    lifeline: Connection,
    inherited: InheritedSettings,
) -> None:
    # In a group of its own, the child can be killed together with whatever its tasks start.
    os.setsid()
    _die_with_supervisor(lifeline)
    # Tasks that use multiprocessing get the platform's default, as they would anywhere else.
    multiprocessing.set_start_method(None, force=True)
    inherited.apply()
    django.setup()

    from ..process.main import serve

    serve(config, owner_name(os.getpid(), nonce), shared)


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


def check_main() -> None:
    """Exits with 0 if the project, as it is on disk now, can start."""
    from django.core.management import CommandError
    from django.core.management.base import BaseCommand

    django.setup()
    try:
        BaseCommand().check()
    except CommandError as error:
        sys.exit(str(error))
