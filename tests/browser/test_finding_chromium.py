"""Which Chromium the tests get, on a machine where every program is a stand-in."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import chromium
from tests.support.chromium import find_chromium
from tests.support.programs import ProgramUnavailable

pytestmark = pytest.mark.slow

COPY = shutil.which("cp")


class Machine:
    """Starts with no browser, and with an apt-get and a Playwright that can install one."""

    def __init__(self, root):
        self.root = root
        self.log = root / "installs"
        self.log.touch()
        self.browser = self.add("browser")
        self.python = self.add(
            "python",
            f'if [ "$1" = -c ]; then echo "{root}/download"; '
            f"else {self._installer('playwright', 'download')}; fi",
        )
        self.add("bin/apt-get", self._installer("apt-get", "bin/chromium"))

    def add(self, name, script="true"):
        program = self.root / name
        program.parent.mkdir(exist_ok=True)
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        return program

    def installs(self):
        return self.log.read_text().split()

    def _installer(self, name, target):
        install = f'echo {name} >>"{self.log}"; "{COPY}" "{self.browser}" "{self.root / target}"'
        return f'case " $* " in *" install "*) {install};; esac'


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.delenv("CHROMIUM", raising=False)
    monkeypatch.setattr(chromium, "PROGRAMS", tmp_path / "programs")
    monkeypatch.setattr(chromium, "MACOS_APPS", [str(tmp_path / "app")])
    monkeypatch.setattr(sys, "executable", str(machine.python))
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    return machine


def test_the_variable_comes_before_path_an_app_and_an_earlier_download(machine, monkeypatch):
    for better in ("download", "app", "bin/google-chrome", "bin/chromium"):
        assert machine.add(better) == find_chromium()

    monkeypatch.setenv("CHROMIUM", str(machine.browser))

    assert find_chromium() == machine.browser
    assert machine.installs() == []


def test_a_variable_that_names_no_program_is_an_error(machine, monkeypatch):
    machine.add("bin/chromium")
    monkeypatch.setenv("CHROMIUM", "misspelt")

    with pytest.raises(ProgramUnavailable, match="CHROMIUM is 'misspelt'"):
        find_chromium()


def test_a_stub_that_does_not_run_is_passed_over(machine):
    machine.add("bin/chromium-browser", "exit 1")

    assert machine.add("download") == find_chromium()


def test_root_installs_with_apt_get_once_for_all_who_ask(machine):
    with ThreadPoolExecutor(4) as pool:
        found = set(pool.map(lambda _: find_chromium(), range(4)))

    assert found == {machine.root / "bin/chromium"}
    assert machine.installs() == ["apt-get"]


def test_another_user_gets_playwrights_download(machine, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)

    assert find_chromium() == machine.root / "download"
    assert machine.installs() == ["playwright"]


def test_root_gets_playwrights_download_if_apt_get_has_no_chromium(machine):
    machine.add("bin/apt-get", "exit 100")

    assert find_chromium() == machine.root / "download"


def test_a_failure_quotes_each_installer_and_says_what_to_do(machine):
    machine.add("bin/apt-get", "echo no mirror >&2; exit 100")
    machine.add("python", "echo no download >&2; exit 1")

    with pytest.raises(ProgramUnavailable, match=r"(?s)no mirror.*no download.*put it on PATH"):
        find_chromium()
