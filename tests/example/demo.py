"""Runs `make demo` as a user would, with its state in a folder of the test's own."""

import os
import re
import shlex
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import Self

from tests.support.servers import free_port
from tests.support.waiting import wait_for

CHECKOUT = Path(__file__).resolve().parents[2]


class Demo:
    def __init__(self, state_dir: Path, order_timeout: object = 30, port: int = 0) -> None:
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.output = ""
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("MAKE", "DJANGO_", "SHOP_"))
        }
        self._env = {**inherited, "DEMO_DIR": str(state_dir), "ORDER_TIMEOUT": str(order_timeout)}
        # The tests' own environment serves, so that they never install anything into the checkout.
        venv = [
            "--assume-old=.venv/.installed",
            f"BIN={shlex.quote(os.path.dirname(sys.executable))}",
        ]
        self.make = subprocess.Popen(
            ["make", "demo", f"PORT={self.port}", *venv],
            cwd=CHECKOUT,
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.make.terminate()
        self.wait_until_gone()

    @property
    def password(self) -> str:
        return self.wait_for_output(r"Login +admin / (\w+)")[1]

    def wait_until_ready(self) -> None:
        self.wait_for_output("Ctrl-C stops everything")

    def wait_for_output(self, pattern: str) -> re.Match[str]:
        wait_for(lambda: self._gone() or re.search(pattern, self.output), 90, lambda: self.output)
        match = re.search(pattern, self.output)
        assert match, self.output
        return match

    def press_ctrl_c(self) -> None:
        os.killpg(self.make.pid, signal.SIGINT)

    def wait_until_gone(self) -> int:
        """Wait for every process of the demo to end, and return make's exit status."""
        wait_for(self._gone, 60, lambda: f"a process of the demo is still running\n{self.output}")
        return self.make.wait()

    def shell(self, code: str) -> str:
        """Run code in the shop, as from a second terminal."""
        manage = CHECKOUT / "example_project" / "manage.py"
        done = subprocess.run(
            [sys.executable, manage, "shell", "--verbosity=0", "--command", code],
            env=self._env,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def _gone(self) -> bool:
        # Every descendant inherits the pipe, so it ends only when the last of them has.
        return not self._reader.is_alive()

    def _read(self) -> None:
        with self.make.stdout as pipe:
            for line in pipe:
                self.output += line
