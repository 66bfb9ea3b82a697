"""Runs `make demo` as a user would, with its state in a folder of the test's own."""

import os
import re
import shlex
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace
from typing import Self

import psutil

from tests.support.servers import free_port
from tests.support.waiting import wait_for

CHECKOUT = Path(__file__).resolve().parents[2]
DURATIONS = ("REMINDER_DELAY", "REPLAY_AFTER", "TRIAL_LENGTH", "CARD_TIMEOUT")


def _record(cursor: sqlite3.Cursor, row: tuple) -> SimpleNamespace:
    fields = dict(sqlite3.Row(cursor, row))
    moments = {
        name: datetime.fromisoformat(value)
        for name, value in fields.items()
        if name.endswith("_at") and value
    }
    return SimpleNamespace(**fields | moments)


def manage(environment: dict[str, str], *arguments: str) -> str:
    script = CHECKOUT / "example_project" / "manage.py"
    done = subprocess.run(
        [sys.executable, script, *arguments], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


class Demo:
    def __init__(
        self, state_dir: Path, order_timeout: object = 30, port: int = 0, **variables: object
    ) -> None:
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.output = ""
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("MAKE", "DJANGO_", "SHOP_", *DURATIONS))
        }
        variables |= {"DEMO_DIR": state_dir, "ORDER_TIMEOUT": order_timeout}
        self._env = inherited | {name: str(value) for name, value in variables.items()}
        self._database = state_dir / "shop.sqlite3"
        # The tests' own environment serves, so that they never install anything into the checkout.
        venv = [
            "--assume-old=.venv/.installed-for-demo",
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

    @property
    def support_password(self) -> str:
        return self.wait_for_output(r" support / (\w+)")[1]

    def wait_until_ready(self) -> None:
        self.wait_for_output("Ctrl-C stops everything")

    def wait_for_output(self, pattern: str) -> re.Match[str]:
        wait_for(lambda: self._gone() or re.search(pattern, self.output), 90, lambda: self.output)
        match = re.search(pattern, self.output)
        assert match, self.output
        return match

    def press_ctrl_c(self) -> None:
        os.killpg(self.make.pid, signal.SIGINT)

    def kill_job_processes(self) -> None:
        """SIGKILL the children of this demo's worker, which then starts new ones."""
        [script] = psutil.Process(self.make.pid).children()
        [worker] = (each for each in script.children() if "runqueue" in each.cmdline())
        for child in worker.children():
            child.kill()

    def wait_until_gone(self) -> int:
        """Wait for every process of the demo to end, and return make's exit status."""
        wait_for(self._gone, 60, lambda: f"a process of the demo is still running\n{self.output}")
        return self.make.wait()

    def shell(self, code: str) -> str:
        """Run code in the shop, as from a second terminal."""
        return self.manage("shell", "--verbosity=0", "--command", code)

    def manage(self, *arguments: str) -> str:
        return manage(self._env, *arguments)

    def records(self, task: str, mentioning: str = "") -> list[SimpleNamespace]:
        """A task's records, oldest first. Read past Django, which is too slow to start to poll."""
        query = (
            "SELECT * FROM django_delayq_jobrecord"
            " WHERE task LIKE ? AND instr(payload, ?) ORDER BY enqueued_at"
        )
        with closing(sqlite3.connect(self._database)) as database:
            database.row_factory = _record
            return database.execute(query, [f"%.{task}", mentioning]).fetchall()

    def wait_for_records(
        self, task: str, state: str, count: int = 1, mentioning: str = ""
    ) -> list[SimpleNamespace]:
        def found() -> list[SimpleNamespace] | None:
            records = [each for each in self.records(task, mentioning) if each.state == state]
            return records if len(records) >= count else None

        return wait_for(found, 30, lambda: f"{self.records(task, mentioning)}\n{self.output}")

    def mails(self, mentioning: str) -> list[str]:
        """The mails that the console backend has printed, with their headers."""
        printed = re.findall(r"^Content-Type: .*?^-{79}", self.output, re.DOTALL | re.MULTILINE)
        return [mail for mail in printed if mentioning in mail]

    def wait_for_mails(self, mentioning: str, count: int = 1) -> list[str]:
        wait_for(lambda: len(self.mails(mentioning)) >= count, 30, lambda: self.output)
        return self.mails(mentioning)

    def _gone(self) -> bool:
        # Every descendant inherits the pipe, so it ends only when the last of them has.
        return not self._reader.is_alive()

    def _read(self) -> None:
        with self.make.stdout as pipe:
            for line in pipe:
                self.output += line
