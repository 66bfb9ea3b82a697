"""The environment that all contenders share. Other queues are no dependencies of the project."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.support import programs

CHECKOUT = Path(__file__).resolve().parents[4]
FOLDER = CHECKOUT / ".bench"

_PREFIX = FOLDER / "venv"
_PYTHON = _PREFIX / "bin" / "python"
# django-vtasks needs 3.12 or later.
_PYTHON_VERSION = "3.13"
_PEERS = ["celery[redis]", "rq", "dramatiq[redis]", "huey", "django-vtasks[valkey]"]
_IN_A_CHECKOUT = ["django-tasks-db"]
_SPEEDUPS = ["hiredis", "uvloop"]
_TOOLS = ["psutil", "psycopg[binary]", "pymysql"]


def project():
    return tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]


def enter(argv, package=__package__):
    """Starts the package again inside the environment, unless this is it."""
    if Path(sys.prefix).resolve() != _PREFIX.resolve():
        _install()
        os.execv(_PYTHON, [_PYTHON, "-m", package, *argv])


def _install():
    """django-delayq itself is imported from the checkout."""
    packages = [*project()["dependencies"], *_PEERS, *_IN_A_CHECKOUT, *_SPEEDUPS, *_TOOLS]
    receipt, contents = _PREFIX / ".packages", "\n".join(packages)
    if _PYTHON.exists() and receipt.exists() and receipt.read_text() == contents:
        return
    print(f"Installing the contenders into {_PREFIX}", flush=True)
    interpreter = programs.install_python(_PYTHON_VERSION)
    subprocess.run([interpreter, "-m", "venv", "--clear", _PREFIX], check=True)
    pip = [_PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, *packages], check=True)
    receipt.write_text(contents)
