"""What a supervisor tells `delayq health`, through a file, so that neither needs a server."""

import json
import math
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ...broker import Server
from ...core.text import duration
from ..runtime.config import LONG_WAIT, Plan
from ..runtime.logs import logger
from .liveness import patience_for
from .status_folder import VARIABLE, StatusFolder

_WRITE_EVERY = 0.5
_READS = 5


class Status(NamedTuple):
    pid: int
    queues: list[str]
    patience: float
    back_by: float = 0  # by time.monotonic(), which all processes of a machine share
    finding: str | None = None

    @property
    def trouble(self) -> str | None:
        if (late := time.monotonic() - self.back_by) > self.patience:
            return f"its supervisor has been stopped or stuck for {duration(late)}"
        return self.finding


class StatusFile:
    """For the supervisor's main thread alone, whose silence it is meant to show."""

    def __init__(self, plan: Plan, server: Server) -> None:
        self.patience = patience_for(server.config.lease)
        self._server = server
        self._status = Status(os.getpid(), list(plan.queues), self.patience)
        self._held: tuple[Path, BinaryIO] | None = None
        self._size = 0
        self._write_at = -math.inf
        self._has_warned = False

    def report(self, finding: str | None) -> None:
        if time.monotonic() >= self._write_at:
            self._status = self._status._replace(finding=finding)
            self.back_in(0)
            self._write_at = time.monotonic() + _WRITE_EVERY

    def back_in(self, seconds: float = LONG_WAIT) -> None:
        self._write_at = -math.inf
        self._status = self._status._replace(back_by=time.monotonic() + seconds)
        try:
            self._write(json.dumps(self._status._asdict()).encode())
        except OSError as error:
            self.close()
            if not self._has_warned:
                self._has_warned = True
                logger.warning(
                    "Cannot write a status file, so `delayq health` will not find this worker: "
                    "%s. Set %s to a directory that it can write to.",
                    error,
                    VARIABLE,
                )

    def close(self) -> None:
        if self._held:
            (path, file), self._held = self._held, None
            for name in (path, file.name):
                with suppress(OSError):
                    os.unlink(name)
            file.close()

    def _write(self, text: bytes) -> None:
        # Whatever tidies the temporary directory may have removed it.
        if self._held and not self._held[0].exists():
            self.close()
        is_new = self._held is None
        path, file = self._held = self._held or StatusFolder(self._server).create()
        # In place, since the lock belongs to this very file.
        self._size = max(self._size, len(text))
        os.pwrite(file.fileno(), text.ljust(self._size), 0)
        if is_new:
            os.rename(file.name, path)


def read_status(path: Path) -> Status | None:
    """None if the worker has just ended. Raises ValueError if the file makes no sense."""
    text = None
    try:
        # A read that overlaps a write can see parts of both.
        for _ in range(_READS):
            before, text = text, path.read_bytes()
            if text == before:
                break
        return Status(**json.loads(text or b""))
    except FileNotFoundError:
        return None
    except (TypeError, ValueError):
        raise ValueError(f"{path} is no status file of this version of django-delayq") from None
