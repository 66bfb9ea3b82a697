"""Where the workers of one machine and user keep their status files.

A worker holds a lock on its file. The kernel lifts that however the worker ends, and unlike a
pid it is never taken over by another process.
"""

import fcntl
import hashlib
import os
import secrets
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ...broker import Server

VARIABLE = "DELAYQ_HEALTH_DIR"

_SUFFIX = ".status"


class StatusFolder:
    """Anything here raises OSError if the folder cannot be used."""

    def __init__(self, server: Server) -> None:
        project = f"{server.address} {server.config.prefix}"
        self._key = hashlib.sha256(project.encode()).hexdigest()[:16]
        parent = os.environ.get(VARIABLE) or tempfile.gettempdir()
        self.path = Path(parent).absolute() / f"delayq-{os.geteuid()}"

    def create(self) -> tuple[Path, BinaryIO]:
        """A new, locked file, and the name to move it to once it has something to say."""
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
        """In a shared /tmp, anyone may have taken the name first."""
        found = self.path.lstat()
        is_ours = stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid()
        if not is_ours or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise PermissionError(f"{self.path} is no directory that only this user can write to")


def _is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            # Shared, so that two probes do not take each other for the worker.
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
