import importlib
import sys
import time
from contextvars import Context
from unittest.mock import Mock

import pytest

from django_delayq.core import registry
from django_delayq.worker.execution import invoke
from django_delayq.worker.execution.attempt import Attempt
from django_delayq.worker.reporting import signals as signals_module
from tests.backend.framework import BACKEND, IMMEDIATE, signals
from tests.support.claiming import HandWorker

JOBS = "tests.backend.jobs"
TASKS = {
    "default": {"BACKEND": BACKEND, "QUEUES": ["default", "mail", "reports"]},
    "patient": {
        "BACKEND": BACKEND,
        "OPTIONS": {"retry": {"times": 2, "backoff": 0}, "keep_result": 0, "secrets": ["iban"]},
    },
    "hasty": {"BACKEND": BACKEND, "OPTIONS": {"timeout": 0.05}},
    "ledger": {"BACKEND": BACKEND, "OPTIONS": {"atomic": True}},
    "inline": {"BACKEND": IMMEDIATE},
}


@pytest.fixture
def jobs(settings, scratch_registry):
    """The module of tasks, as a project that has just started knows it."""
    settings.TASKS = TASKS
    module = importlib.import_module(JOBS)
    importlib.import_module("django_delayq.backend.declaring").discover([JOBS])
    return module


@pytest.fixture
def change_alias(settings, jobs):
    def change(name, **keys):
        entry = settings.TASKS.get(name, {"BACKEND": BACKEND})
        settings.TASKS = {**settings.TASKS, name: {**entry, **keys}}

    return change


class Worker(HandWorker):
    """Runs attempts in the test's thread, by the real worker's code."""

    def run(self, job=None):
        [job] = [job] if job else self.claim()
        attempt = Attempt(job, registry.find(job.task), 0, 0, time.time() - time.monotonic())
        Context().run(self._call, attempt)
        state = self.settle(attempt.settlement)
        for signal in signals_module.signals_for(attempt.settlement, state):
            signals_module.send(signal, attempt.settlement)
        return state

    def _call(self, attempt):
        assert attempt.begin(Mock(), Mock())
        try:
            attempt.succeed(invoke.call(attempt))
        except Exception as error:
            attempt.fail(error)


@pytest.fixture
def worker(redis_server, jobs):
    return Worker()


@pytest.fixture
def heard():
    """Each signal of the framework as (name, sender, result, the exception being handled)."""
    heard, receivers = [], {}
    for name in ("task_enqueued", "task_started", "task_finished"):

        def receive(sender, task_result, name=name, **kwargs):
            heard.append((name, sender, task_result, sys.exception()))

        receivers[getattr(signals, name)] = receive
        getattr(signals, name).connect(receive)
    yield heard
    for signal, receive in receivers.items():
        signal.disconnect(receive)
