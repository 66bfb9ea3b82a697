import math
import signal
import sys
import threading
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from ...broker import get_server, get_store
from ...core import discovery, registry, runtime
from ...core.conf import read_config
from ...exceptions import DelayQError
from ...worker.execution.connection_limits import widen_pools
from ...worker.runtime import project
from ...worker.runtime.config import WorkerConfig, WorkerError, require_posix
from ...worker.runtime.logs import configure_logging, log_executor
from .. import flags


class Command(BaseCommand):
    help = "Runs jobs as they fall due, until SIGTERM or Ctrl-C."
    _is_command = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = flags.refuse_repeats(parser).add_argument
        add(
            "--queues",
            action=flags.CommaSeparated,
            metavar="A,B",
            help="The queues to serve. Default: all that are declared.",
        )
        add("--processes", type=int, default=1, metavar="N", help="Default: 1.")
        add("--threads", type=int, default=8, metavar="N", help="Per process. Default: 8.")
        add(
            "--coroutines",
            type=int,
            default=100,
            metavar="N",
            help="How many async jobs each process runs at once. Default: 100.",
        )
        add(
            "--grace",
            type=flags.seconds,
            default=20,
            metavar="SECONDS",
            help="How long running jobs get to finish when the worker stops. Default: 20.",
        )
        add(
            "--max-jobs",
            type=int,
            metavar="N",
            help="Replace a process once it has begun this many jobs. Default: no limit.",
        )
        add(
            "--max-memory",
            type=int,
            metavar="MB",
            help="Replace a process once its resident size is over this. Default: no limit.",
        )
        add("--burst", action="store_true", help="Run what is due, store its records and exit.")
        add(
            "--time-limit",
            type=flags.seconds,
            metavar="SECONDS",
            help="Stop after this long, as on SIGTERM. Running jobs then still get --grace.",
        )
        add("--reload", action="store_true", help="Restart when the project's code changes.")

    def run_from_argv(self, argv: list[str]) -> None:
        project.take_over()
        self._is_command = argv[1:] == sys.argv[1:]
        super().run_from_argv(argv)

    def handle(self, *args: Any, **options: Any) -> None:
        if read_config()[0].eager:
            _run_eagerly(burst=options["burst"])
            return
        try:
            require_posix()
            discovery.import_all()
            self._run(replace(_config(options), is_command=self._is_command), options["reload"])
        except (DelayQError, WorkerError) as error:
            raise CommandError(str(error)) from error
        finally:
            log_executor().flush(2)

    def _run(self, config: WorkerConfig, reloads: bool) -> None:
        # Imported here, so that the command can be loaded on a system that is not POSIX.
        from ...worker.supervisor import startup
        from ...worker.supervisor.reloader import Reloader
        from ...worker.supervisor.status_file import StatusFile
        from ...worker.supervisor.supervisor import Supervisor

        reloader = Reloader(config) if reloads else None
        configure_logging(config.verbosity)
        server = get_server()
        status = StatusFile(config, server)
        with suppress(KeyboardInterrupt), _sigterm_as_ctrl_c(), closing(status):
            self.stdout.write(startup.banner(config, server))
            self.stdout.flush()
            startup.log_skipped_modules()
            reached = startup.check_redis(config, server, status)
            startup.pair(server, reached, status)
            if config.burst:
                config = replace(config, ticks_until=get_store(reached).now() / 1000)
            widen_pools()
            supervisor = Supervisor(config, server, status)
            if reloader:
                reloader.watch(supervisor.stop)
            supervisor.run()
            if reloader and reloader.triggered and not supervisor.signals_received:
                reloader.restart()


def _run_eagerly(*, burst: bool) -> None:
    if not burst:
        raise CommandError(
            'DELAYQ["EAGER"] is on, so jobs run in the process that enqueues them, and a worker '
            'would get none. Turn it off and set DELAYQ["URL"] to run one.'
        )
    if worker := runtime.eager_worker():
        worker.run_due()


def _config(options: dict[str, Any]) -> WorkerConfig:
    for name in ("processes", "threads", "coroutines"):
        if not 1 <= options[name] <= 10_000:
            raise CommandError(f"--{name} must be from 1 to 10000, not {options[name]}.")
    for name in ("max_jobs", "max_memory"):
        if options[name] is not None and options[name] < 1:
            raise CommandError(
                f"--{name.replace('_', '-')} must be 1 or more, not {options[name]}. "
                "Leave it out for no limit."
            )
    if not 0 <= options["grace"] < math.inf:
        raise CommandError(f"--grace must be 0 or more seconds, not {options['grace']}.")
    limit = options["time_limit"]
    if limit is not None and not 0 < limit < math.inf:
        raise CommandError(f"--time-limit must be more than 0 seconds, not {limit:g}.")
    if options["burst"] and options["reload"]:
        raise CommandError("--burst exits when it is done, so it cannot be used with --reload.")
    if limit and options["reload"]:
        raise CommandError("--time-limit cannot be used with --reload, which would start it anew.")
    queues = registry.queue_names()
    if options["queues"] is not None:
        queues = [registry.require_queue(name.strip()) for name in options["queues"].split(",")]
    return WorkerConfig(
        queues=tuple(dict.fromkeys(queues)),
        processes=options["processes"],
        threads=options["threads"],
        coroutines=options["coroutines"],
        grace=options["grace"],
        burst=options["burst"],
        verbosity=options["verbosity"],
        max_jobs=options["max_jobs"],
        max_memory=options["max_memory"],
        stop_at=time.monotonic() + (limit or math.inf),
    )


@contextmanager
def _sigterm_as_ctrl_c() -> Iterator[None]:
    """For the time before the supervisor takes over, which may be spent waiting for Redis."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
