"""Private Redis, PostgreSQL and MySQL servers, each with its own loopback port and folder."""

import atexit
import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Self

import psycopg
import pymysql
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support import programs
from tests.support.waiting import wait_for

HOST = "127.0.0.1"

_PORTS_TO_TRY = 5


def free_port() -> int:
    """A port for a listener that sets SO_REUSEADDR, as servers do."""
    probe = socket.socket()
    probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    probe.bind((HOST, 0))
    port = int(probe.getsockname()[1])
    # Linux hands a bound port to nobody else, yet lets a server listen on it. So the port stays
    # ours even while a test has its server stopped. Other systems would refuse the server too.
    if sys.platform == "linux":
        atexit.register(probe.close)
    else:
        probe.close()
    return port


class Server(ABC):
    """Stopping keeps the port and the folder for the next start; `close` removes the folder.

    The first start may change the port, so read the address after it.
    """

    stop_signal = signal.SIGTERM
    # What the server logs once it has its port. An answer alone might be another server's.
    listening: str

    def __init__(self) -> None:
        self.port = free_port()
        self.directory = Path(tempfile.mkdtemp(prefix="delayq-server-"))
        self.process: subprocess.Popen[bytes] | None = None
        self._log = self.directory / "server.log"
        self._log_offset = 0
        self._port_is_settled = False
        self._run_as: dict[str, Any] = {}

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def start(self) -> None:
        """Return once the server answers. Does nothing more if it is running already."""
        for _ in range(_PORTS_TO_TRY):
            if self._comes_up():
                self._port_is_settled = True
                return
            if self._port_is_settled or "already in use" not in self._output():
                break
            self.port = free_port()
        raise RuntimeError(self._failure())

    def stop(self) -> None:
        self._end(self.stop_signal)

    def close(self) -> None:
        self.stop()
        shutil.rmtree(self.directory, ignore_errors=True)

    @abstractmethod
    def _prepare(self) -> list[str]:
        """Get the folder ready and return the server's command line."""

    @abstractmethod
    def _answers(self) -> bool: ...

    def _comes_up(self) -> bool:
        if self.process is None or self.process.poll() is not None:
            self.process = self._spawn(self._prepare())
        process = self.process
        wait_for(lambda: process.poll() is not None or self._is_ready(), 60, self._failure)
        return process.poll() is None

    def _is_ready(self) -> bool:
        return self.listening in self._output() and self._answers()

    def _spawn(self, command: list[str]) -> subprocess.Popen[bytes]:
        with self._log.open("ab") as log:
            self._log_offset = log.tell()
            return subprocess.Popen(
                command,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **self._run_as,
            )

    def _run(self, command: list[str]) -> None:
        # Kept as the process, so that `close` ends it if the wait is interrupted.
        self.process = self._spawn(command)
        if self.process.wait() != 0:
            raise RuntimeError(self._failure())

    def _end(self, signal_number: int) -> None:
        if self.process is None:
            return
        self.process.send_signal(signal_number)
        # A test may have frozen the server, which would then never see the signal.
        self.process.send_signal(signal.SIGCONT)
        try:
            self.process.wait(15)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self.process = None

    def _output(self) -> str:
        """What the latest process has logged."""
        return self._log.read_bytes()[self._log_offset :].decode(errors="replace")

    def _failure(self) -> str:
        return f"{type(self).__name__} did not start on port {self.port}:\n{self._output()[-4000:]}"


class RedisServer(Server):
    """Keeps nothing on disk unless `extra_args` ask: `RedisServer("--appendonly", "yes")`."""

    listening = "Ready to accept connections"

    def __init__(self, *extra_args: str) -> None:
        super().__init__()
        self.extra_args = extra_args
        self._clients: dict[int, redis.Redis] = {}

    @property
    def url(self) -> str:
        return f"redis://{HOST}:{self.port}/0"

    @property
    def client(self) -> redis.Redis:
        if self.port not in self._clients:
            # One immediate retry replaces a connection that a restart has broken.
            self._clients[self.port] = redis.Redis(HOST, self.port, retry=Retry(NoBackoff(), 1))
        return self._clients[self.port]

    def kill(self) -> None:
        """End the server as a crash would, with no chance to save."""
        self._end(signal.SIGKILL)

    def close(self) -> None:
        self.client.close()
        super().close()

    def _prepare(self) -> list[str]:
        address = ["--bind", HOST, "--port", str(self.port)]
        # Redis adds up repeated --save options instead of taking the last.
        snapshots = [] if "--save" in self.extra_args else ["--save", ""]
        return [str(programs.find_redis()), *address, *snapshots, *self.extra_args]

    def _answers(self) -> bool:
        try:
            self.client.ping()
        except (redis.AuthenticationError, redis.ResponseError):
            # Up, but configured by the test to refuse this client.
            return True
        except (redis.ConnectionError, redis.TimeoutError):
            return False
        return True


class DatabaseServer(Server):
    def settings(self, *name: str) -> dict[str, Any]:
        """An entry for Django's DATABASES."""
        return self.settings_at(self.port, *name)

    @staticmethod
    @abstractmethod
    def settings_at(port: int, name: str = ...) -> dict[str, Any]: ...


class PostgresServer(DatabaseServer):
    # The "fast" shutdown: after SIGTERM, PostgreSQL waits for every client to leave.
    stop_signal = signal.SIGINT
    listening = "listening on IPv4 address"

    def __init__(self) -> None:
        super().__init__()
        self._data = self.directory / "data"
        # PostgreSQL refuses to run as root.
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._run_as = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)

    @staticmethod
    def settings_at(port: int, name: str = "postgres") -> dict[str, Any]:
        return {
            "ENGINE": "django.db.backends.postgresql",
            "HOST": HOST,
            "PORT": port,
            "USER": "postgres",
            "NAME": name,
        }

    def _prepare(self) -> list[str]:
        postgres = programs.find_postgres()
        if not self._may_run(postgres):
            # Typically a checkout under /root. A plain copy would still look there for its time
            # zones, so install again; the packages come from the download cache.
            postgres = programs.install_postgres(self.directory / "programs")
        if not self._data.exists():
            self._create_cluster(postgres.with_name("initdb"))
        return [
            str(postgres),
            *("-D", str(self._data), "-h", HOST, "-p", str(self.port)),
            "--unix_socket_directories=",
            "--fsync=off",
        ]

    def _may_run(self, program: Path) -> bool:
        try:
            return self._spawn([str(program), "--version"]).wait() == 0
        except PermissionError:
            return False

    def _create_cluster(self, initdb: Path) -> None:
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C"]
        self._run([str(initdb), *options, "--no-sync", str(self._data)])

    def _answers(self) -> bool:
        try:
            psycopg.connect(host=HOST, port=self.port, user="postgres", connect_timeout=5).close()
        except psycopg.OperationalError:
            return False
        return True


class MySQLServer(DatabaseServer):
    """Keeps MySQL's default collation and SQL mode, since those are what users have."""

    listening = "ready for connections"

    @staticmethod
    def settings_at(port: int, name: str = "delayq") -> dict[str, Any]:
        """Only the database `delayq` exists from the start."""
        return {
            "ENGINE": "django.db.backends.mysql",
            "HOST": HOST,
            "PORT": port,
            "USER": "root",
            "NAME": name,
            # The driver would load the system's certificates for each connection.
            "OPTIONS": {"charset": "utf8mb4", "ssl_disabled": True},
        }

    def close(self) -> None:
        # A clean shutdown takes seconds, to save data that is about to be removed.
        self._end(signal.SIGKILL)
        super().close()

    def _prepare(self) -> list[str]:
        data = self.directory / "data"
        command = [
            str(programs.find_mysql()),
            "--no-defaults",
            *(["--user=root"] if os.geteuid() == 0 else []),
            f"--datadir={data}",
            f"--tmpdir={self.directory}",
            "--character-set-server=utf8mb4",
            "--skip-log-bin",
            "--performance-schema=OFF",
            "--auto-generate-certs=OFF",
            "--tls-version=",
            "--innodb-doublewrite=OFF",
            "--innodb-flush-method=nosync",
            "--innodb-flush-log-at-trx-commit=2",
            # These threads spin while they wait, on cores that the tests need.
            "--innodb-log-writer-threads=OFF",
            # A few servers would use up the system's allowance.
            "--innodb-use-native-aio=OFF",
        ]
        if not data.exists():
            script = self.directory / "create.sql"
            script.write_text("CREATE DATABASE delayq;\n")
            self._run([*command, "--initialize-insecure", f"--init-file={script}"])
        address = [f"--bind-address={HOST}", f"--port={self.port}", "--socket=", "--mysqlx=OFF"]
        return [*command, *address]

    def _answers(self) -> bool:
        try:
            pymysql.connect(host=HOST, port=self.port, user="root", ssl_disabled=True).close()
        except pymysql.OperationalError:
            return False
        return True
