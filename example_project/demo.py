"""What `make demo` runs: a private Redis, the site and a worker, started and stopped together."""

import argparse
import fcntl
import math
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import redis

from config import state

HOST = "127.0.0.1"
MANAGE = [sys.executable, str(Path(__file__).with_name("manage.py"))]
PATIENCE = 60
POLL = 0.05


class DemoError(Exception):
    pass


class Stopped(Exception):
    """A signal asked the demo to end."""


class Processes(ExitStack):
    """Child processes that stop in reverse order, so that the worker never loses its Redis."""

    def __init__(self, lock: int) -> None:
        super().__init__()
        self._lock = lock
        self._services: dict[str, subprocess.Popen[bytes] | None] = {}
        self._stopping = False
        # Only a flag: an exception could strike between starting a child and remembering it.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "_stopping", True))

    def start(self, name: str, command: list[str], **options: Any) -> None:
        # A service that is started again keeps its place in the order.
        if name not in self._services:
            self.callback(self.stop, name)
        self._services[name] = self._spawn(command, **options)

    def stop(self, name: str) -> None:
        if process := self._services.get(name):
            self._services[name] = None
            self._stop(process)

    def is_running(self, name: str) -> bool:
        return self._services.get(name) is not None

    def run(self, name: str, command: list[str]) -> None:
        process = self._spawn(command)
        self.callback(self._stop, process)
        self.wait_for(name, lambda: process.poll() is not None)
        if process.returncode != 0:
            raise DemoError(f"{name} failed; its output is above.")

    def wait_for(self, name: str, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not ready():
            if time.monotonic() > deadline:
                raise DemoError(f"Gave up waiting for {name} after {PATIENCE} s.")
            self.watch()

    def watch(self) -> None:
        time.sleep(POLL)
        if self._stopping:
            raise Stopped
        for name, process in self._services.items():
            if process and process.poll() is not None:
                raise DemoError(f"{name} ended unexpectedly, with status {process.returncode}.")

    def _spawn(self, command: list[str], **options: Any) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            # Out of the terminal's reach, or Ctrl-C would hit all of them at once.
            start_new_session=True,
            # A child that outlives a killed demo keeps the next one away from its files.
            pass_fds=[self._lock],
            **options,
        )

    @staticmethod
    def _stop(process: subprocess.Popen[bytes]) -> None:
        process.terminate()
        try:
            process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def bindable_port(port: int) -> int:
    """Return `port` if it is free, or any free port for 0."""
    try:
        with socket.create_server((HOST, port)) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise DemoError(
            f"Cannot listen on port {port} ({reason}). Choose another, as in: "
            f"make demo PORT={8001 if port == 8000 else 8000}"
        ) from None


def seconds_in(variable: str) -> float | None:
    if not (text := os.environ.get(variable)):
        return None
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise DemoError(f"{variable} is {text!r}. Give a positive number of seconds.")


def lock_state_dir() -> int:
    state.STATE_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = os.open(state.STATE_DIR / "lock", os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise DemoError(
            f"Another demo is using {state.STATE_DIR}. "
            "Stop it, or give this one its own folder with DEMO_DIR=..."
        ) from None
    return lock


class PrivateRedis:
    NAME = f"Redis (see {state.STATE_DIR / 'redis.log'})"

    def __init__(self, processes: Processes, program: str) -> None:
        self.port = bindable_port(0)
        self._processes = processes
        self._program = program
        self._config = state.STATE_DIR / "redis.conf"
        self._password = secrets.token_hex(16)
        self._url = f"redis://:{self._password}@{HOST}:{self.port}/0"

    def set_up(self) -> None:
        self._config.touch(mode=0o600)
        self._config.write_text(
            f"bind {HOST}\nport {self.port}\nrequirepass {self._password}\n"
            'appendonly yes\nsave ""\nlogfile redis.log\n'
        )
        state.STOP_REDIS_FILE.unlink(missing_ok=True)
        state.ERASE_REDIS_FILE.unlink(missing_ok=True)
        self._start()
        self._processes.callback(state.REDIS_URL_FILE.unlink, missing_ok=True)
        state.REDIS_URL_FILE.touch(mode=0o600)
        state.REDIS_URL_FILE.write_text(self._url)

    def obey_buttons(self) -> None:
        is_wanted = not state.STOP_REDIS_FILE.exists()
        is_running = self._processes.is_running(self.NAME)
        if is_running and not is_wanted:
            self._processes.stop(self.NAME)
            print("Redis is stopped.", flush=True)
        elif is_wanted and not is_running:
            self._start()
            print("Redis is back.", flush=True)
        elif is_running and state.ERASE_REDIS_FILE.exists():
            state.ERASE_REDIS_FILE.unlink()
            with redis.Redis.from_url(self._url) as client:
                client.flushall()
            print("Redis is erased.", flush=True)

    def _start(self) -> None:
        self._processes.start(self.NAME, [self._program, str(self._config)], cwd=state.STATE_DIR)
        self._processes.wait_for(self.NAME, lambda: redis_answers(self._url))


def redis_answers(url: str) -> bool:
    with suppress(redis.ConnectionError, redis.TimeoutError), redis.Redis.from_url(url) as client:
        return bool(client.ping())
    return False


def site_answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def run_demo(port: int, redis_server: str) -> None:
    timeout = seconds_in("ORDER_TIMEOUT") or 30
    # Only the settings need these, but a bad value would be a traceback there.
    for variable in ("REMINDER_DELAY", "REPLAY_AFTER", "TRIAL_LENGTH", "CARD_TIMEOUT"):
        seconds_in(variable)
    port = bindable_port(port)
    os.environ.pop("SHOP_REDIS_URL", None)
    os.environ.update(DJANGO_SETTINGS_MODULE="config.settings", PYTHONUNBUFFERED="1")

    with Processes(lock_state_dir()) as processes:
        private_redis = PrivateRedis(processes, redis_server)
        private_redis.set_up()
        processes.run("manage.py migrate", [*MANAGE, "migrate", "--verbosity=0"])
        processes.run("manage.py seed", [*MANAGE, "seed"])
        processes.start("The worker", [*MANAGE, "runqueue"])
        processes.start(
            "The site",
            [*MANAGE, "runserver", "--noreload", f"{HOST}:{port}"],
            stdout=subprocess.DEVNULL,
        )
        processes.wait_for("the site", lambda: site_answers(port))
        print(
            f"\n  Shop    http://{HOST}:{port}/"
            f"\n  Admin   http://{HOST}:{port}/admin/django_delayq/queuelist/"
            f"\n  Login   admin / {state.password('admin')}"
            f"\n          support / {state.password('support')} (with fewer permissions)"
            f"\n  Redis   {HOST}:{private_redis.port}, with its files in {state.STATE_DIR}"
            f"\n\n  An unpaid order is cancelled after {timeout:g} s. Ctrl-C stops everything.\n",
            flush=True,
        )
        while True:
            processes.watch()
            private_redis.obey_buttons()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--redis-server", default="redis-server", metavar="PROGRAM")
    options = parser.parse_args()
    try:
        run_demo(options.port, options.redis_server)
    except Stopped:
        print("The demo has stopped.")
    except (DemoError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
