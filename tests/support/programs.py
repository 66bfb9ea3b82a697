"""Finds Redis, PostgreSQL and MySQL on PATH, or else installs conda-forge's builds without root.

`python -m tests.support.programs redis` (or `postgres`, or `mysql`) prints the program's path.
REDIS_BUILD, as in `redis-7.0` or `valkey-9`, asks for that build whatever is on PATH.
"""

import asyncio
import fcntl
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

PROGRAMS = Path(__file__).resolve().parents[2] / ".programs"
REDIS_BUILD = "REDIS_BUILD"


class ProgramUnavailable(RuntimeError):
    pass


def find_redis() -> Path:
    if build := os.environ.get(REDIS_BUILD):
        return install_redis(build)
    found = shutil.which("redis-server") or shutil.which("valkey-server")
    if found:
        return Path(found).absolute()
    return install("redis-server", PROGRAMS / "redis") / "redis-server"


def install_redis(build: str) -> Path:
    if not (parts := re.fullmatch(r"(redis|valkey)-(\d+(?:\.\d+)*)", build)):
        raise ProgramUnavailable(
            f"{REDIS_BUILD} is {build!r}. Write it like redis-7.0 or valkey-9, or unset it."
        )
    server = f"{parts[1]}-server"
    return install(f"{server} {parts[2]}.*", PROGRAMS / build) / server


def find_postgres() -> Path:
    """The path of `postgres`, which has `initdb` beside it."""
    if initdb := shutil.which("initdb"):
        # Client-only packages may bring initdb without the server.
        postgres = Path(initdb).resolve().with_name("postgres")
        if postgres.exists():
            return postgres
    return install_postgres(PROGRAMS / "postgres")


def install_postgres(prefix: Path) -> Path:
    return install("postgresql", prefix) / "postgres"


def find_mysql() -> Path:
    found = shutil.which("mysqld")
    # MariaDB goes by this name too, but is set up in another way.
    if found and b"MariaDB" not in subprocess.check_output([found, "--no-defaults", "--version"]):
        return Path(found).absolute()
    return install("mysql-server", PROGRAMS / "mysql") / "mysqld"


def install_python(version: str) -> Path:
    return install(f"python {version}.*", PROGRAMS / f"python-{version}") / f"python{version}"


def install(package: str, prefix: Path) -> Path:
    """Make sure that `prefix` holds a complete install of `package`, and return its bin folder."""
    # Checkouts may share one folder through links, and any of them may be removed.
    prefix = prefix.resolve()
    # Conda writes the prefix into the programs, so an install cannot be built aside and renamed
    # into place, and does not survive a move of the checkout. The receipt catches both cases.
    receipt = prefix / ".installed"
    with locked(prefix):
        if not _vouches_for(receipt, package):
            print(f"Installing {package} from conda-forge into {prefix}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            with _python_with_rattler() as python:
                download = subprocess.run(
                    [python, "-P", __file__, "--download", package, prefix],
                    capture_output=True,
                    text=True,
                    # PostgreSQL may run as another user than the one who installs it.
                    umask=0o022,
                )
            if download.returncode != 0:
                raise ProgramUnavailable(
                    f"{download.stderr}Could not install {package} from conda-forge. "
                    "Check the network, or install it yourself and put it on PATH."
                )
            receipt.write_text(f"{package} in {prefix}\n")
    return prefix / "bin"


@contextmanager
def locked(prefix: Path) -> Iterator[None]:
    """Keep other processes from installing the same program meanwhile."""
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with prefix.with_name(f"{prefix.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _vouches_for(receipt: Path, package: str) -> bool:
    if not receipt.exists():
        return False
    installed, _, prefix = receipt.read_text().removesuffix("\n").partition(" in ")
    return installed == package and Path(prefix).resolve() == receipt.parent


@contextmanager
def _python_with_rattler() -> Iterator[str]:
    """This one, or else a temporary one: py-rattler is larger than all that the demo needs."""
    if importlib.util.find_spec("rattler"):
        yield sys.executable
        return
    with tempfile.TemporaryDirectory() as folder:
        python = os.path.join(folder, "bin", "python")
        for command in (
            [sys.executable, "-m", "venv", folder],
            [python, "-m", "pip", "install", "py-rattler"],
        ):
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode != 0:
                raise ProgramUnavailable(f"{done.stdout}{done.stderr}Could not install py-rattler.")
        yield python


async def _download(package: str, prefix: str) -> NoReturn:
    """Runs in a process of its own: rattler's threads can crash an interpreter as it exits."""
    import rattler

    records = await rattler.solve(
        ["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, target_prefix=prefix, show_progress=False)
    os._exit(0)


def main() -> None:
    match sys.argv[1:]:
        case ["redis"]:
            print(find_redis())
        case ["postgres"]:
            print(find_postgres())
        case ["mysql"]:
            print(find_mysql())
        case ["--download", package, prefix]:
            asyncio.run(_download(package, prefix))
        case _:
            sys.exit("Usage: python -m tests.support.programs redis|postgres|mysql")


if __name__ == "__main__":
    try:
        main()
    except ProgramUnavailable as error:
        sys.exit(str(error))
