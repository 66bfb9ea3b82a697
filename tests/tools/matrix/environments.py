"""Sets a corner up and runs commands in it. The Makefile says how to install and how to test."""

import os
import shlex
import shutil
import subprocess

from tests.support import programs
from tests.tools.matrix.corners import CHECKOUT

# What an outer `make matrix` hands down, which an inner make would take for its own.
_OF_THE_OUTER_MAKE = ("ARGS", "MAKEFLAGS", "MAKELEVEL", "MFLAGS", "MAKEOVERRIDES")


class CornerFailed(Exception):
    pass


class Environment:
    def __init__(self, corner):
        self.corner = corner
        self.folder = CHECKOUT / ".matrix" / corner.name
        self.python = self.folder / "bin" / "python"
        self._packages = shlex.join(["--editable", ".", *corner.requirements])

    def install(self, fresh=False):
        # A local build may lack the optimisations, and then the suite takes much longer.
        interpreter = programs.install_python(self.corner.python)
        receipt = self.folder / ".corner"
        contents = f"{self.folder}\n{interpreter}\n{self._packages}\n"
        # Installing over the old one would keep the packages that are no longer wanted.
        if fresh or not receipt.exists() or receipt.read_text() != contents:
            shutil.rmtree(self.folder, ignore_errors=True)
        self._output_of(self._make("venv", PYTHON=shlex.quote(str(interpreter))))
        receipt.write_text(contents)

    def verify(self):
        """Return the versions in use, which are those that the corner asks for."""
        return self._output_of([self.python, "-m", "tests.tools.matrix.versions", self.corner.name])

    def make(self, target, **variables):
        """Return whether it succeeded."""
        return self._run(self._make(target, **variables)).returncode == 0

    def _make(self, target, **variables):
        variables |= {"VENV": str(self.folder.relative_to(CHECKOUT)), "PACKAGES": self._packages}
        settings = [f"{name}={value.replace('$', '$$')}" for name, value in variables.items()]
        return ["make", target, *settings]

    def _output_of(self, command):
        done = self._run(command, capture_output=True, text=True)
        if done.returncode != 0:
            raise CornerFailed((done.stdout + done.stderr).strip())
        return done.stdout.strip()

    def _run(self, command, **options):
        variables = {name: os.environ[name] for name in os.environ.keys() - _OF_THE_OUTER_MAKE}
        variables[programs.REDIS_BUILD] = self.corner.server
        return subprocess.run(command, cwd=CHECKOUT, env=variables, **options)
