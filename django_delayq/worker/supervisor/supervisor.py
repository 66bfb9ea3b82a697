"""The process that `runqueue` starts: it keeps children running, and stops them gracefully."""

import gc
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import wait

from ...broker import Position, Server
from ...core import registry
from ...core.text import duration
from ...db.outbox.aliases import has_outbox, with_outbox
from ...db.tables import schedules_alias
from ...engine import erasure
from ..reporting.reporter import Reporter
from ..runtime.config import STOP_SIGNALS, WorkerConfig, WorkerError
from ..runtime.db_connections import uses_database
from ..runtime.errors import explain
from ..runtime.logs import logger
from ..runtime.service import Service
from ..runtime.shared_state import KILL_AFTER, Phase, SharedState
from ..runtime.wakeups import listeners
from .audit_writer import AuditWriter
from .child_process import ChildProcess
from .death_sweep import DeathSweep
from .lease_manager import LeaseManager
from .liveness import HELD_UP_FACTOR
from .outbox_relay import OutboxRelay
from .row_scheduler import RowScheduler
from .stalls import Stall, Stalls
from .status_file import StatusFile
from .wake_sweep import WakeSweep

_TICK = 0.2
_LONGEST_BOOT_PAUSE = 30
_MAX_FAILED_STARTS = 3
# How long each final step may hold up a stop. Other workers can do that work too.
_FINAL_STEP = 2
# How long a burst waits for a batch of schedules, since a database can hang.
_SCHEDULER_PATIENCE = 6
# Long jobs under a low limit would otherwise leave retiring children behind without end.
_MOST_CHILDREN_PER_PROCESS = 3


class Supervisor:
    """The main thread never waits for Redis or the database, so it always reacts at once."""

    def __init__(self, config: WorkerConfig, server: Server, status: StatusFile) -> None:
        self._config = config
        self._status = status
        self._lease = server.config.lease
        self._children: list[ChildProcess] = []
        self._stalls = Stalls()
        self._reporter = Reporter(config.verbosity, watched=config.queues)
        self._audit_writer = audit = AuditWriter(config, server) if uses_database() else None
        on_position = audit.compare if audit else partial(_announce_loss, {})
        self._lease_manager = LeaseManager(
            config, server, self._reporter, on_position, self._shared_states, self._describe_stall
        )
        self._scheduler = RowScheduler(config, server) if has_outbox(schedules_alias()) else None
        self._services = list(self._list_services(server))
        self._wanted = config.processes
        self._has_served = False
        self._failed_starts = 0
        self._next_start = 0.0
        self._released_before = 0
        self._may_have_left_jobs = False
        self._stop_asked = False
        self.signals_received = 0
        self._wake_up, self._waker = socket.socketpair()
        self._waker.setblocking(False)

    def _list_services(self, server: Server) -> Iterator[Service]:
        """All the supervisor's background work. `run` starts these services, and closes them."""
        queues = self._config.queues
        # Renews leases and the heartbeat, and settles the jobs of processes that are gone.
        yield self._lease_manager
        if server.config.idle_check:
            # Wakes an idle lease manager when another worker takes a lease, in case that expires.
            yield from listeners(server, queues, {"lease": self._lease_manager.end_rest})
        # Sends job counts to Redis, and samples the queues' depths.
        yield self._reporter.metrics
        # Enqueues the on_dead handlers of jobs that died on a worker of the first release.
        yield DeathSweep(queues)
        if self._audit_writer:
            # Stores events as records and prunes old ones. After a loss it wakes a RecoveryService.
            yield self._audit_writer
            # Wakes the audit writer when a queue has new events.
            yield from listeners(server, queues, {"audit": self._on_events})
        if registry.workflows() and not self._config.burst:
            # Wakes the workflows' runs whose wake-up was lost.
            yield WakeSweep()
        if self._scheduler:
            # Fires the schedules that are rows. The children fire those in code.
            yield self._scheduler
        # Sends the outbox rows that callers could not. In a burst, the children do that.
        for alias in () if self._config.burst else with_outbox():
            yield OutboxRelay(
                queues, alias, self._scheduler if alias == schedules_alias() else None
            )

    def stop(self) -> None:
        """Begin a graceful stop. Any thread, or a signal handler, may call this."""
        self._stop_asked = True
        with suppress(OSError):
            self._waker.send(b"!")

    def run(self) -> None:
        with self._stopping_on_signals(), closing(self):
            for service in self._services:
                service.start()
            try:
                self._serve()
            finally:
                self._stop_children()
            self._finish_records()
            if self._config.burst and not self.signals_received:
                _finish_erasures()

    def close(self) -> None:
        """Release threads and sockets, since a program that runs a burst may live on."""
        for service in self._services:
            service.close()
        self._reporter.close()
        self._wake_up.close()
        self._waker.close()

    def _serve(self) -> None:
        if self._config.burst:
            self._wait_for_scheduler()
            self._wait_for_lease_manager()
            self._released_before = self._lease_manager.released
        else:
            # Otherwise storing records would set off collections that scan the whole project.
            gc.freeze()
        while not self._stop_asked:
            if time.monotonic() >= self._config.stop_at:
                logger.info("The time limit is up.")
                return
            self._start_missing()
            self._monitor_children()
            if not self._wanted and not self._children and self._burst_is_over():
                return

    def _wait_for_scheduler(self) -> None:
        """Let the due schedules fire first, or a burst's children would find nothing and leave."""
        while self._scheduler and not self._scheduler.is_idle.wait(_TICK) and not self._stop_asked:
            self._status.back_in(_TICK)
            patience = self._scheduler.last_progress + _SCHEDULER_PATIENCE
            if time.monotonic() > min(patience, self._config.stop_at):
                return

    def _wait_for_lease_manager(self) -> None:
        self._status.back_in(self._lease)
        self._lease_manager.flush(min(self._lease, max(0, self._config.stop_at - time.monotonic())))

    def _start_missing(self) -> None:
        if time.monotonic() < self._next_start:
            return
        serving = [child for child in self._children if not child.is_leaving]
        ordinary = [child for child in serving if not child.config.isolated]
        missing = self._wanted - sum(not child.is_retiring for child in ordinary)
        room = self._config.processes * _MOST_CHILDREN_PER_PROCESS - len(ordinary)
        self._stalls.record_retiring(are_all=room <= 0 and missing == self._wanted > 0)
        for _ in range(min(missing, room)):
            self._start(self._config)
        # Until a finished isolated child has exited, the flag may refer to the jobs that it ran.
        awaited = serving + [child for child in self._children if child.has_finished_burst]
        has_isolated = any(child.config.isolated for child in awaited)
        if self._lease_manager.has_poison_jobs and not has_isolated:
            self._lease_manager.has_poison_jobs = False
            self._start(replace(self._config, isolated=True, burst=True, ticks_until=0))

    def _start(self, config: WorkerConfig) -> None:
        # Starting many at once takes a while.
        self._status.back_in(0)
        try:
            child = ChildProcess(config)
        except OSError as error:
            self._start_failed(f"A worker process could not be made: {error}.", sure=False)
            return
        self._children.append(child)
        self._publish_children()
        logger.debug("Started process %d.", child.pid)

    def _publish_children(self) -> None:
        has_isolated = any(child.config.isolated for child in self._children)
        self._lease_manager.has_isolated_process = has_isolated
        self._lease_manager.set_owners(tuple(child.owner for child in self._children))

    def _on_events(self, queue: str) -> None:
        self._lease_manager.empty_queues.woken(queue)
        if self._audit_writer:
            self._audit_writer.wake_queue(queue)

    def _shared_states(self) -> dict[str, SharedState]:
        """The children's shared states by owner, for the lease manager's thread."""
        return {child.owner: child.shared for child in self._children.copy()}

    def _monitor_children(self) -> None:
        # A child that keeps a concurrency slot must be killed within the rest of its lease.
        tick = min(_TICK, self._lease * (1 - KILL_AFTER) / 2)
        ready = wait([self._wake_up, *(child.sentinel for child in self._children)], tick)
        if self._wake_up in ready:
            self._wake_up.recv(1024)
        for child in list(self._children):
            # Read the exit code first, since the shared state is final only after an exit.
            code = child.exit_code
            if child.has_booted:
                self._has_served = True
                if not (child.is_retiring or child.is_leaving or child.config.isolated):
                    self._stalls.record_serving()
            if child.has_finished_burst and not child.config.isolated:
                self._wanted = 0
            if child.notice_retirement():
                # Others may have found a burst's queues empty while this one held the jobs.
                self._wanted = max(self._wanted, 1)
            if code is not None:
                self._on_exit(child, code)
            elif child.enforce_limits():
                logger.warning(
                    "A task ignores its timeout or the loss of its claim, so process %d is "
                    "replaced.",
                    child.pid,
                )
        self._stalls.log(self._children)
        self._status.report(self._find_problem())

    def _describe_stall(self) -> Stall:
        """Called on the lease manager's thread, which goes on if the main thread is stuck."""
        return self._stalls.describe(self._children.copy())

    def _find_problem(self) -> str | None:
        allowed = self._status.allowed_delay
        if (late := self._lease_manager.liveness.lateness) > allowed:
            return f"the thread that renews its leases has been stuck for {duration(late)}"
        if not self._stop_asked and self._stalls.failing_for > allowed * HELD_UP_FACTOR:
            return f"it has been unable to start a process for {duration(self._stalls.failing_for)}"
        # A child that is leaving is killed when its time is up, whatever is wrong with it.
        staying = [child for child in self._children if not child.is_leaving]
        all_retire = all(child.is_retiring for child in staying)
        for child in staying:
            is_needed = all_retire or not child.is_retiring
            if problem := child.liveness.problem(allowed, is_needed=is_needed):
                return f"its process {child.pid} {problem}"
        return None

    def _on_exit(self, child: ChildProcess, code: int) -> None:
        child_exit = child.reap()
        self._children.remove(child)
        self._publish_children()
        if child.config.isolated:
            self._lease_manager.has_poison_jobs = False
        self._may_have_left_jobs |= child.config.isolated or child.is_retiring or code != 0
        self._lease_manager.settle_after(child_exit)

        if self._stop_asked or child_exit.killed_on_purpose:
            return
        if not child.has_booted:
            # A signal may be bad luck, while an exit status means that the project cannot start.
            self._start_failed(f"A worker process {child_exit.how} while starting.", sure=code >= 0)
            return
        self._failed_starts = 0
        if child.shared.phase is Phase.GAVE_UP and self._config.burst:
            raise WorkerError("The burst could not finish, because Redis stayed out of reach.")
        if code or child_exit.attempts:
            logger.error("Process %d %s, and is replaced.", child.pid, child_exit.how)

    def _start_failed(self, problem: str, *, sure: bool) -> None:
        """Schedule another try, or give up. A worker that has served waits for a better deploy."""
        self._failed_starts += 1
        self._stalls.record_failed_start(problem)
        hopeless = sure or self._failed_starts >= _MAX_FAILED_STARTS
        if hopeless and (self._config.burst or not self._has_served):
            raise WorkerError(problem)
        pause = min(2 ** min(self._failed_starts, 10) / 4, _LONGEST_BOOT_PAUSE)
        self._next_start = time.monotonic() + pause
        logger.error("%s Next try in %g s.", problem, pause)

    def _burst_is_over(self) -> bool:
        """Check again once the children have left, since a dead process's jobs may be due now."""
        self._wait_for_lease_manager()
        # Wait out the takeover grace, or after a promotion no burst would ever take jobs over.
        if self._lease_manager.awaits_takeover:
            return False
        if self._lease_manager.released > self._released_before or self._may_have_left_jobs:
            self._released_before, self._may_have_left_jobs = self._lease_manager.released, False
            self._wanted = self._config.processes
        return not self._wanted and not self._lease_manager.has_poison_jobs

    def _stop_children(self) -> None:
        self._stop_asked = True
        if self._children:
            self._lease_manager.announce_stop()
            logger.info(
                "Stopping. Running jobs have %g s to finish; a second Ctrl-C ends them now.",
                self._config.grace,
            )
        for child in self._children:
            child.ask_to_stop()
        while self._children:
            for child in self._children:
                if self.signals_received > 1 or not child.has_booted:
                    child.kill()
            self._monitor_children()
        self._status.back_in()
        self._lease_manager.sign_off(_FINAL_STEP)
        self._reporter.flush(_FINAL_STEP)

    def _finish_records(self) -> None:
        if self._audit_writer is None:
            return
        soon = time.monotonic() + _FINAL_STEP

        def must_store() -> bool:
            has_time = time.monotonic() < self._config.stop_at + self._config.grace
            return self._config.burst and has_time and not self.signals_received

        problem = self._audit_writer.finish(
            error_timeout=5 if must_store() else 0,
            give_up=lambda: not must_store() and time.monotonic() > soon,
        )
        if problem and must_store():
            raise WorkerError(f"The jobs ran, but their records are not stored yet. {problem}")
        if problem:
            logger.warning("Audit events stay in Redis for the next worker. %s", problem)

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        def on_signal(number: int, frame: object) -> None:
            # Process managers often send SIGTERM twice: to the process and to its group.
            self.signals_received = self.signals_received + 1 if number == signal.SIGINT else 1
            self.stop()

        in_main_thread = threading.current_thread() is threading.main_thread()
        # A closed terminal stops the worker too, unless it runs under nohup.
        hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
        numbers = [*STOP_SIGNALS, *hang_up] if in_main_thread else []
        previous = {number: signal.signal(number, on_signal) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


def _announce_loss(epochs: dict[str, str], queue: str, position: Position) -> None:
    """Log a total loss, for a worker that has no database to compare Redis with."""
    if epochs.get(queue, position.epoch) != position.epoch:
        logger.critical(
            'Redis has lost all its data for the queue %s. With AUDIT="off" and no outbox, its '
            "jobs cannot be restored.",
            queue,
        )
    epochs[queue] = position.epoch


def _finish_erasures() -> None:
    """Do what an outbox relay would, since a burst has none."""
    try:
        erasure.finish_all()
    except Exception as error:
        logger.warning("An erasure stays in the outbox for the next worker. %s", explain(error))
