"""Puts lost jobs back while the worker goes on: always after a setback, else under AUTO_RESTORE."""

import threading

from django.db import reset_queries

from .. import restoring
from ..audit import checkpoints, losses
from ..broker import EventStream, Server
from ..wording import counted, database_trouble
from .databases import close_databases
from .fatal import vital_thread
from .logs import logger
from .outage import Outage


class _Closed(Exception):
    """The worker is stopping. Another one goes on from here."""


class Restorer:
    """For one queue. A restore can take minutes, so it gets a thread while it lasts."""

    def __init__(self, server: Server, queue: str, closed: threading.Event) -> None:
        self._stream = EventStream(server, queue)
        self._queue = queue
        self._is_automatic = server.config.auto_restore
        self._closed = closed
        self._lock = threading.Lock()
        self._is_wanted = self._is_running = False

    def look(self) -> None:
        standing = checkpoints.read(self._queue)
        if standing.is_mending or (standing.has_lost_jobs and self._is_automatic):
            with self._lock:
                self._is_wanted = True
                if not self._is_running:
                    self._is_running = True
                    vital_thread(f"delayq-restore-{self._queue}", self._run)

    def remind(self) -> None:
        if not self._is_automatic and (reminder := losses.reminder(self._queue)):
            logger.error("%s", reminder)

    def _run(self) -> None:
        outage = Outage(f"restore the lost jobs of {self._queue}")
        while self._take_wish():
            try:
                restored = restoring.restore(
                    self._stream, urgent_only=not self._is_automatic, on_progress=self._go_on
                )
            except _Closed:
                continue
            except Exception as error:
                self._is_wanted = True
                close_databases()
                self._closed.wait(outage.failed(database_trouble(error)))
                continue
            outage.over()
            if count := restored.jobs.total():
                logger.warning("Restored %s of the queue %s.", counted(count, "job"), self._queue)
        close_databases()

    def _take_wish(self) -> bool:
        with self._lock:
            self._is_running = self._is_wanted and not self._closed.is_set()
            self._is_wanted = False
            return self._is_running

    def _go_on(self, restored: restoring.Restored) -> None:
        reset_queries()
        if self._closed.is_set():
            raise _Closed
