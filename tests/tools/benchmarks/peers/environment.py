"""The environment that all contenders share. Other queues are no dependencies of the project."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.support import programs

CHECKOUT = Path(__file__).resolve().parents[4]
FOLDER = CHECKOUT / ".bench"
NODE_MODULES = FOLDER / "node" / "node_modules"

_PREFIX = FOLDER / "venv"
# django-vtasks needs 3.12 or later.
_PYTHON_VERSION = "3.13"
_PEERS = [
    "celery[redis]",
    "rq",
    "dramatiq[redis]",
    "huey",
    "django-vtasks[valkey]",
    "blitzq",
    "ardiq",
]
_IN_THE_DATABASE = ["django-tasks-db", "procrastinate[django]"]
_ON_NODE = ["bullmq", "ioredis"]
_WITH_WORKFLOWS = ["dbos", "django-absurd"]
_SPEEDUPS = ["hiredis", "uvloop"]
_TOOLS = ["psutil", "psycopg[binary]", "pymysql"]


def project():
    return tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]


def enter(argv, package=__package__):
    """Starts the package again inside the environment, unless this is it."""
    if Path(sys.prefix).resolve() != _PREFIX.resolve():
        # django-delayq itself is imported from the checkout.
        peers = [*_PEERS, *_IN_THE_DATABASE, *_WITH_WORKFLOWS]
        python = install(_PREFIX, [*project()["dependencies"], *peers])
        os.execv(python, [python, "-m", package, *argv])


def node():
    """Returns Node's path, once BullMQ is installed. Both are kept for the next run."""
    if shutil.which("node") and (npm := shutil.which("npm")):
        path = Path(shutil.which("node"))
    else:
        path = programs.install("nodejs", programs.PROGRAMS / "nodejs") / "node"
        npm = path.with_name("npm")
    if not all((NODE_MODULES / package).exists() for package in _ON_NODE):
        print(f"Installing BullMQ into {NODE_MODULES.parent}", flush=True)
        subprocess.run(
            [npm, "install", "--silent", "--no-audit", "--prefix", NODE_MODULES.parent, *_ON_NODE],
            env=os.environ | {"PATH": os.pathsep.join([str(path.parent), os.environ["PATH"]])},
            check=True,
        )
    return path


def install(prefix, contenders):
    """Returns the Python of an environment with these packages, which is kept for the next run."""
    python, packages = prefix / "bin" / "python", [*contenders, *_SPEEDUPS, *_TOOLS]
    receipt, contents = prefix / ".packages", "\n".join(packages)
    if python.exists() and receipt.exists() and receipt.read_text() == contents:
        return python
    print(f"Installing the contenders into {prefix}", flush=True)
    interpreter = programs.install_python(_PYTHON_VERSION)
    subprocess.run([interpreter, "-m", "venv", "--clear", prefix], check=True)
    pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, *packages], check=True)
    receipt.write_text(contents)
    return python
