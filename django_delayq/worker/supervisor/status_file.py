"""The file in which a supervisor reports to `delayq health`, so that neither needs a server."""

import fcntl
import hashlib
import json
import math
import os
import secrets
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ...broker import Server
from ...core.text import duration
from ..runtime.config import LONG_WAIT, WorkerConfig
from ..runtime.logs import logger
from .liveness import allowed_delay

_WRITE_EVERY = 0.5
_READS = 5
_SUFFIX = ".status"
VARIABLE = "DELAYQ_HEALTH_DIR"


class Status(NamedTuple):
    pid: int
    queues: list[str]
    patience: float
    back_by: float = 0  # when the next write is due, by the machine's time.monotonic()
    finding: str | None = None

    @property
    def trouble(self) -> str | None:
        if (late := time.monotonic() - self.back_by) > self.patience:
            return f"its supervisor has been stopped or stuck for {duration(late)}"
        return self.finding


class StatusFile:
    """Only the supervisor's main thread writes the file, so that a stale file shows it stuck."""

    def __init__(self, config: WorkerConfig, server: Server) -> None:
        self.allowed_delay = allowed_delay(server.config.lease)
        self._server = server
        self._status = Status(os.getpid(), list(config.queues), self.allowed_delay)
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
        # Write in place, since the lock belongs to this very file.
        self._size = max(self._size, len(text))
        os.pwrite(file.fileno(), text.ljust(self._size), 0)
        if is_new:
            os.rename(file.name, path)


def read_status(path: Path) -> Status | None:
    """Read a status, or None if the worker has just ended. Raises ValueError if it is malformed."""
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


class StatusFolder:
    """The folder of status files. Its methods raise OSError if it cannot be used."""

    def __init__(self, server: Server) -> None:
        project = f"{server.address} {server.config.prefix}"
        self._key = hashlib.sha256(project.encode()).hexdigest()[:16]
        parent = os.environ.get(VARIABLE) or tempfile.gettempdir()
        self.path = Path(parent).absolute() / f"delayq-{os.geteuid()}"

    def create(self) -> tuple[Path, BinaryIO]:
        """Create a locked file. Returns the path to move it to once written, and the file."""
        with suppress(FileExistsError):
            self.path.mkdir(0o700, parents=True)
        self._require_private()
        # Where no probe ever runs, the files of killed workers would pile up.
        list(self.in_use())
        path = self.path / f"{self._key}-{secrets.token_hex(8)}{_SUFFIX}"
        file = path.with_suffix(".new").open("xb", buffering=0)
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
        except OSError:
            file.close()
            os.unlink(file.name)
            raise
        return path, file

    def in_use(self) -> Iterator[Path]:
        """The files of this project's workers. It removes those of any worker that has died."""
        if not os.path.lexists(self.path):
            return
        self._require_private()
        for path in sorted(self.path.glob(f"*{_SUFFIX}")):
            if not _is_locked(path):
                with suppress(OSError):
                    path.unlink()
            elif path.name.startswith(self._key):
                yield path

    def _require_private(self) -> None:
        """Refuse a folder that others can write to: in a shared /tmp, anyone may have made it."""
        found = self.path.lstat()
        is_ours = stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid()
        if not is_ours or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise PermissionError(f"{self.path} is no directory that only this user can write to")


def _is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            # Take a shared lock, so that two probes do not mistake each other for the worker.
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
