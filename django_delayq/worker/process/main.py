"""The entry point of a child process, once Django is set up."""

import gc
import io
import signal
import sys

from django.db import connections

from ...broker import get_server
from ...core import hooks
from ...engine import progress
from ...exceptions import BrokerError
from ..execution.connection_budget import budget_connections
from ..execution.forks import prepare_for_forks
from ..execution.hooks import flush_hooks
from ..execution.job_connections import watch_sessions
from ..reporting.reporter import Reporter
from ..runtime import sentry
from ..runtime.config import STOP_SIGNALS, WorkerConfig
from ..runtime.logs import configure_logging, log_executor, logger
from ..runtime.service import Service
from ..runtime.shared_state import Phase, SharedState
from ..runtime.wakeups import listeners
from .dispatcher import Dispatcher


def serve(config: WorkerConfig, owner: str, shared: SharedState) -> None:
    configure_logging(config.verbosity)
    if isinstance(sys.__stdout__, io.TextIOWrapper):
        # On a pipe or a file, what tasks print would wait for a full buffer, and be lost in a kill.
        sys.__stdout__.reconfigure(line_buffering=True)
    # Importing the database drivers and the hooks now keeps that from making the first job late.
    connections.all()
    hooks.all_hooks()
    # Otherwise each full collection would scan the whole project, and make a timer late.
    gc.freeze()
    reporter = Reporter(config.verbosity)
    dispatcher = Dispatcher(config, get_server(), owner, shared, reporter)
    budget_connections(dispatcher.watchdog)
    watch_sessions()
    for service in _services(config, dispatcher, reporter):
        service.start()

    prepare_for_forks()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: dispatcher.stop())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    shared.phase = Phase.SERVING
    try:
        dispatcher.run()
    except BrokerError as error:
        logger.error("Giving up. %s", error)
        shared.phase = Phase.GAVE_UP
    finally:
        reporter.flush(config.grace + 0.5)
        progress.flush(0.5)
        flush_hooks()
        log_executor().flush(0.5)
        sentry.flush(2)


def _services(config: WorkerConfig, dispatcher: Dispatcher, reporter: Reporter) -> list[Service]:
    """A child's background work. The DependencyResolver and CancelReader start on demand."""
    # A burst that polled instead of subscribing might never find itself idle.
    queues = config.queues if get_server().topology.has_pubsub or not config.burst else ()
    return [
        dispatcher.watchdog,  # interrupts attempts that are overdue, cancelled or taken away
        dispatcher.deadlock_detector,  # fails the waits for a result that can never end
        reporter.metrics,  # sends job counts to Redis
        *listeners(get_server(), queues, dispatcher.on_wakeup),  # pass on new jobs and cancels
    ]
