"""A child process, once Django is set up: wires the dispatcher to signals and hints."""

import gc
import signal

from django.db import connections

from .. import hooks, progress
from ..broker import get_server
from ..exceptions import BrokerError
from . import sentry
from .board import Board, Phase
from .connection_budget import budget_connections
from .dispatcher import Dispatcher
from .forks import prepare_for_forks
from .listener import start_listener
from .logs import configure_logging, log_backlog, logger
from .plan import Plan
from .reporter import Reporter
from .restoration import flush_hooks
from .spawn import STOP_SIGNALS


def serve(plan: Plan, owner: str, board: Board) -> None:
    configure_logging(plan.verbosity)
    # Importing the database drivers and the hooks now keeps that from making the first job late.
    connections.all()
    hooks.all_hooks()
    # Or each full collection would go through the whole project, and make a timer late.
    gc.freeze()
    server = get_server()
    reporter = Reporter(plan.verbosity)
    dispatcher = Dispatcher(plan, server, owner, board, reporter)
    budget_connections(dispatcher.watchdog)
    # A burst that polled could take longer over each round than until the next, and never end.
    if server.topology.has_hints or not plan.burst:
        start_listener(server, "work", plan.queues, dispatcher.hint)

    prepare_for_forks()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: dispatcher.stop())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    board.phase = Phase.SERVING
    try:
        dispatcher.run()
    except BrokerError as error:
        logger.error("Giving up. %s", error)
        board.phase = Phase.GAVE_UP
    finally:
        reporter.flush(plan.grace + 0.5)
        progress.flush(0.5)
        flush_hooks()
        log_backlog().flush(0.5)
        sentry.flush(2)
