"""Finds a Chromium for the browser tests, or else installs one.

`python -m tests.support.chromium` prints its path.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from tests.support.programs import PROGRAMS, ProgramUnavailable, locked

VARIABLE = "CHROMIUM"
NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
MACOS_APPS = (
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)

_PRINT_PLAYWRIGHTS_PATH = """
from playwright.sync_api import sync_playwright
with sync_playwright() as playwright:
    print(playwright.chromium.executable_path)
"""


def find_chromium() -> Path:
    if chosen := os.environ.get(VARIABLE):
        if found := _working(chosen):
            return found
        raise ProgramUnavailable(
            f"{VARIABLE} is {chosen!r}, which does not run. "
            "Set it to the path of Chromium or Chrome, or unset it."
        )
    # Even looking needs the lock: the program appears before another process's install is done.
    with locked(PROGRAMS / "chromium"):
        return _installed() or _install()


def _installed() -> Path | None:
    return next(filter(None, map(_working, _candidates())), None)


def _candidates() -> Iterator[str]:
    yield from NAMES
    yield from MACOS_APPS
    yield _run([sys.executable, "-c", _PRINT_PLAYWRIGHTS_PATH]).stdout.strip()


def _working(program: str) -> Path | None:
    found = shutil.which(program)
    # Ubuntu's chromium-browser may be a stub that only asks for a snap, and a download may lack
    # the system's libraries.
    if found and _run([found, "--version"]).returncode == 0:
        return Path(found).absolute()
    return None


def _install() -> Path:
    failures = []
    for source, commands in _sources():
        print(f"Installing Chromium with {source}", file=sys.stderr)
        results = [_run(command) for command in commands]
        if found := _installed():
            return found
        output = "".join(result.stdout + result.stderr for result in results)
        failures.append(f"--- {source}\n{output[-2000:]}\n")
    raise ProgramUnavailable(
        f"{''.join(failures)}Could not install a Chromium that runs. Check the network, or "
        f"install Chromium or Chrome yourself and put it on PATH or name it in {VARIABLE}."
    )


def _sources() -> Iterator[tuple[str, list[list[str]]]]:
    download = [sys.executable, "-m", "playwright", "install", "--no-shell", "chromium"]
    if os.geteuid() == 0 and shutil.which("apt-get"):
        apt = ["apt-get", "--quiet", "--yes", "--option=DPkg::Lock::Timeout=600"]
        # A bare system has no font, and text without one has no size.
        packages = ["--no-install-recommends", "chromium", "fonts-liberation"]
        yield "apt-get", [[*apt, "update"], [*apt, "install", *packages]]
        download.append("--with-deps")
    yield "Playwright", [download]


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
    )


if __name__ == "__main__":
    try:
        print(find_chromium())
    except ProgramUnavailable as error:
        sys.exit(str(error))
