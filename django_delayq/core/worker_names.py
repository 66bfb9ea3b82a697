"""The names of workers and of their processes.

A worker is `<host>:<pid>:<nonce>`. Its processes claim jobs as `<worker>:<pid>:<number>`, so a job
or an event names its worker for good. The first release named each process like a worker, and only
the worker registry can tell whose such a process is.
"""

import os
import re
import secrets
import socket

_OWNER = re.compile(r"(.*:\d+:[0-9a-f]+):\d+:\d+")


def new_name() -> str:
    """A name for the worker that this process supervises. The nonce tells apart equal pids."""
    host = "".join(char for char in socket.gethostname() if char.isalnum() or char in ".-_")
    return f"{host[:64]}:{os.getpid()}:{secrets.token_hex(3)}"


def owner_name(worker: str, pid: int, number: int) -> str:
    """The name of a worker's child process. `number` counts the children, since a pid recurs."""
    return f"{worker}:{pid}:{number}"


def worker_of(owner: str) -> str:
    """The worker that a process's name contains, or else that name itself."""
    return match[1] if (match := _OWNER.fullmatch(owner)) else owner
