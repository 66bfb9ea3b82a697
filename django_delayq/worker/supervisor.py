"""The process that `runqueue` starts: it keeps children running, and stops them gracefully."""

import logging
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import wait

from ..broker import Server
from .auditor import Auditor
from .children import Child
from .keeper import Keeper
from .plan import EXIT_NO_REDIS, Plan, WorkerError
from .reporter import Reporter
from .spawn import STOP_SIGNALS

logger = logging.getLogger("django_delayq.worker")

_TICK = 0.2
_LONGEST_BOOT_PAUSE = 30
# How long each of the last duties may hold up a stop. Other workers can do them too.
_LAST_DUTY = 2


class Supervisor:
    """Its own thread never waits for Redis or the database, so it always reacts at once."""

    def __init__(self, plan: Plan, server: Server) -> None:
        self._plan = plan
        self._lease = server.config.lease
        self._reporter = Reporter(plan.verbosity)
        self._keeper = Keeper(plan, server, self._reporter)
        self._auditor = Auditor(plan, server) if server.config.audit != "off" else None
        self._children: list[Child] = []
        self._wanted = plan.processes
        self._has_served = False
        self._boot_pause = 0.0
        self._next_start = 0.0
        self._released_before = 0
        self._ran_suspects = False
        self._stop_asked = False
        self.signals_received = 0
        self._wake_up, self._waker = socket.socketpair()
        self._waker.setblocking(False)

    def stop(self) -> None:
        """Any thread, or a signal handler, may call this."""
        self._stop_asked = True
        with suppress(OSError):
            self._waker.send(b"!")

    def run(self) -> None:
        with self._stopping_on_signals():
            try:
                self._serve()
            finally:
                self._stop_children()
            self._finish_records()

    def _serve(self) -> None:
        if self._plan.burst:
            self._keeper.catch_up(self._lease)
            self._released_before = self._keeper.released
        while not self._stop_asked:
            self._start_missing()
            self._look_after_children()
            if not self._wanted and not self._children and self._burst_is_over():
                return

    def _start_missing(self) -> None:
        if time.monotonic() < self._next_start:
            return
        serving = [child for child in self._children if not child.is_leaving]
        for _ in range(self._wanted - sum(not child.plan.alone for child in serving)):
            self._start(self._plan)
        if self._keeper.has_suspects and not any(child.plan.alone for child in serving):
            self._keeper.has_suspects = False
            self._start(replace(self._plan, alone=True, burst=True))

    def _start(self, plan: Plan) -> None:
        child = Child(plan)
        self._children.append(child)
        self._keeper.owners = tuple(child.owner for child in self._children)
        logger.debug("Started process %d.", child.pid)

    def _look_after_children(self) -> None:
        ready = wait([self._wake_up, *(child.sentinel for child in self._children)], _TICK)
        if self._wake_up in ready:
            self._wake_up.recv(1024)
        for child in list(self._children):
            # Read first: what the board says after an exit is final.
            code = child.exit_code
            if child.has_booted:
                self._has_served = True
            if child.has_run_dry and not child.plan.alone:
                self._wanted = 0
            if code is not None:
                self._departed(child, code)
            elif child.enforce_limits():
                logger.warning("A task ignores its timeout, so process %d is replaced.", child.pid)

    def _departed(self, child: Child, code: int) -> None:
        departure = child.depart()
        self._children.remove(child)
        self._keeper.owners = tuple(child.owner for child in self._children)
        if child.plan.alone:
            self._ran_suspects, self._keeper.has_suspects = True, False
        self._keeper.settle_after(departure)

        if self._stop_asked or departure.killed_on_purpose:
            return
        if code == 0 and not departure.marks:
            self._boot_pause = 0
        elif code == EXIT_NO_REDIS and self._plan.burst and not departure.marks:
            raise WorkerError("The burst could not finish, because Redis stayed out of reach.")
        elif child.has_booted or code < 0:
            self._boot_pause = 0
            logger.error("Process %d %s, and is replaced.", child.pid, departure.how)
        elif self._plan.burst or not self._has_served:
            raise WorkerError(
                f"A worker process {departure.how} while starting. See above for why."
            )
        else:
            self._boot_pause = min(self._boot_pause * 2 or 1, _LONGEST_BOOT_PAUSE)
            self._next_start = time.monotonic() + self._boot_pause
            logger.error(
                "Process %d could not start. Next try in %d s.", child.pid, self._boot_pause
            )

    def _burst_is_over(self) -> bool:
        """Jobs can fall due after the children have left: those taken from a dead process."""
        self._keeper.catch_up(self._lease)
        if self._keeper.released > self._released_before or self._ran_suspects:
            self._released_before, self._ran_suspects = self._keeper.released, False
            self._wanted = self._plan.processes
        return not self._wanted and not self._keeper.has_suspects

    def _stop_children(self) -> None:
        self._stop_asked = True
        if self._children:
            logger.info(
                "Stopping. Running jobs have %g s to finish; a second Ctrl-C ends them now.",
                self._plan.grace,
            )
        for child in self._children:
            child.ask_to_stop()
        while self._children:
            for child in self._children:
                if self.signals_received > 1 or not child.has_booted:
                    child.kill()
            self._look_after_children()
        self._keeper.catch_up(_LAST_DUTY)
        self._reporter.flush(_LAST_DUTY)

    def _finish_records(self) -> None:
        if self._auditor is None:
            return
        if self._plan.burst and not self.signals_received:
            if problem := self._auditor.finish(patience=5):
                raise WorkerError(f"The jobs ran, but their records are not stored yet. {problem}")
        elif problem := self._auditor.finish(patience=0, limit=_LAST_DUTY):
            logger.warning("Audit events stay in Redis for the next worker: %s", problem)

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        def on_signal(number: int, frame: object) -> None:
            # Process managers often send SIGTERM twice: to the process and to its group.
            self.signals_received = 1 if number == signal.SIGTERM else self.signals_received + 1
            self.stop()

        in_main_thread = threading.current_thread() is threading.main_thread()
        previous = {n: signal.signal(n, on_signal) for n in STOP_SIGNALS if in_main_thread}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
