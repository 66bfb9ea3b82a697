"""Turns eager mode on and off, and gives each test its own in-memory Redis while it is on."""

import atexit
import logging
import unittest
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from django.db import connections

from ...broker import get_store
from ...broker.connection.fake import FakeTopology
from ...core import ids, key_spaces, registry, runtime
from ...core.text import counted
from ...db.outbox import on_commit
from . import transactions
from .eager_worker import EagerWorker

logger = logging.getLogger("django_delayq.worker")

_redis: FakeTopology | None = None  # None while eager mode is off
_patches = ExitStack()


def turn_on() -> None:
    if _redis is None:
        _patches.enter_context(transactions.emulating_commits())
        _patches.enter_context(_isolating_test_cases())
        _use(FakeTopology())


def turn_off() -> None:
    global _redis
    if _redis is not None:
        _redis = None
        ids.rewind()
        runtime.set_default(runtime.Runtime())
        _patches.close()


@contextmanager
def isolated() -> Iterator[None]:
    """Give a block, such as a test, a copy of the jobs so far, and drop that copy afterwards."""
    shared = _redis
    if shared is not None:
        _use(shared.copy())
    try:
        yield
    finally:
        if _redis is not None:
            _use(shared or FakeTopology())


@atexit.register
def _warn_of_lost_jobs() -> None:
    if _redis is None or _redis.is_empty or key_spaces.is_test_process():
        return
    queues = [get_store(queue).stats() for queue in registry.queue_names()]
    if lost := sum(stats.scheduled + stats.waiting + stats.ready for stats in queues):
        logger.warning(
            'This process ends and loses %s that had yet to run, since DELAYQ["EAGER"] keeps '
            "jobs in memory. To keep timers and retries, use Redis and a worker.",
            counted(lost, "job"),
        )


def _use(redis: FakeTopology) -> None:
    global _redis
    # Ids hold a time and never go back, so they would carry one test's future into the next.
    ids.rewind()
    _redis, worker, own_connections = redis, EagerWorker(redis), connections.all()
    eager = runtime.Runtime(
        make_server=redis.server,
        ignores_test_transaction=True,
        shared_connections=lambda: list(filter(on_commit.is_only_in_test_case, own_connections)),
        held_progress={},
        on_result_wait=worker.require_progress,
        eager_worker=worker,
    )
    runtime.set_default(eager)


@contextmanager
def _isolating_test_cases() -> Iterator[None]:
    """Patch unittest, which has no hook round a test, since existing test cases have no mixin."""
    run, clean_up = unittest.TestCase.run, vars(unittest.TestCase)["doClassCleanups"].__func__

    def run_isolated(test: unittest.TestCase, result: Any = None) -> Any:
        with isolated():
            return run(test, result)

    def clean_up_and_forget(cls: type[unittest.TestCase]) -> None:
        clean_up(cls)
        # pytest-django also cleans up a class with no tests, after each of pytest's functions.
        if _redis is not None and unittest.TestLoader().getTestCaseNames(cls):
            _use(FakeTopology())

    with mock.patch.multiple(
        unittest.TestCase, run=run_isolated, doClassCleanups=classmethod(clean_up_and_forget)
    ):
        yield
