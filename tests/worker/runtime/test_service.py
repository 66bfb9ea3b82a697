import logging
import math
import os
import threading
from unittest.mock import Mock

import pytest
from django.db import OperationalError

from django_delayq import BrokerUnavailable
from django_delayq.worker.runtime import service
from django_delayq.worker.runtime.logs import log_executor
from tests.support.waiting import wait_for


class Scripted(service.Service):
    """Each pass takes the next step: an error to raise, a function to call or a delay to return."""

    def __init__(self, steps):
        super().__init__("scripted", service.Backoff("do the work", longest_pause=0.01))
        self.steps, self.passes = list(steps), 0

    def run_once(self):
        self.passes += 1
        step = self.steps.pop(0) if self.steps else math.inf
        if isinstance(step, Exception):
            raise step
        return step() if callable(step) else step


@pytest.fixture
def scripted():
    made = []

    def scripted(*steps):
        made.append(Scripted(steps))
        return made[-1]

    yield scripted
    for each in made:
        each.close()
        each.join(30)


@pytest.fixture
def log_of(caplog):
    def log_of(running):
        caplog.set_level(logging.INFO, "django_delayq.worker")
        running.start()
        wait_for(lambda: not running.steps)
        running.flush(30)
        log_executor().flush(30)
        return [record for record in caplog.records if "do the work" in record.getMessage()]

    return log_of


def has_thread():
    return any(thread.name == "delayq-scripted" for thread in threading.enumerate())


@pytest.mark.parametrize("error", [BrokerUnavailable("It is\ndown."), OperationalError("down")])
def test_an_outage_gets_one_line_as_it_starts_and_one_as_it_ends(scripted, log_of, error):
    start, end = log_of(scripted(error, error, error))

    assert (start.levelname, end.levelname) == ("WARNING", "INFO")
    assert "down" in start.getMessage()
    assert "\n" not in start.getMessage()
    assert end.getMessage().startswith("Can do the work again")


def test_a_bug_gets_one_traceback_a_streak_even_during_an_outage(scripted, log_of):
    def buggy():
        raise KeyError

    records = log_of(scripted(BrokerUnavailable(), buggy, buggy, 0, buggy))

    assert [record.levelname for record in records] == ["WARNING", "ERROR", "INFO", "ERROR", "INFO"]
    assert "in buggy" in records[1].getMessage()
    assert records[1].getMessage().endswith("KeyError")


def test_a_limit_on_threads_is_an_outage(scripted, log_of):
    start, _ = log_of(scripted(RuntimeError("can't start new thread")))

    assert start.levelname == "WARNING"
    assert start.getMessage().endswith("can't start new thread")


def test_a_bugs_traceback_shows_its_cause(scripted, log_of):
    def buggy():
        raise KeyError from ZeroDivisionError()

    assert "ZeroDivisionError" in log_of(scripted(buggy))[0].getMessage()


def test_a_bugs_traceback_shows_no_values(scripted, log_of):
    bug, _ = log_of(scripted(KeyError("hunter2")))

    assert "hunter2" not in repr(vars(bug))
    assert bug.exc_info is None


def test_a_failure_that_a_pass_reports_itself_does_not_end_the_streak(scripted, log_of):
    def partly_fail():
        return running.backoff.failed(BrokerUnavailable())

    running = scripted(partly_fail, partly_fail, partly_fail)

    assert [record.levelname for record in log_of(running)] == ["WARNING", "INFO"]


def test_a_critical_service_that_fails_ends_the_process(scripted, monkeypatch):
    monkeypatch.setattr(os, "_exit", end := Mock())
    running = scripted(KeyError())
    running.is_critical = True
    running.start()
    running.join(30)

    end.assert_called_once_with(os.EX_SOFTWARE)


def test_a_fatal_error_is_logged_without_values(scripted, monkeypatch, caplog):
    monkeypatch.setattr(os, "_exit", Mock())
    running = scripted(KeyError("hunter2"))
    running.is_critical = True
    running.start()
    running.join(30)

    [fatal] = [record for record in caplog.records if record.levelname == "CRITICAL"]
    assert fatal.getMessage().endswith("KeyError")
    assert "hunter2" not in repr(vars(fatal))
    assert fatal.exc_info is None


def test_a_wake_up_during_a_pass_brings_another(scripted):
    def wake_and_sleep():
        running.wake()
        return 3600

    running = scripted(wake_and_sleep)
    running.start()

    wait_for(lambda: running.passes == 2)


def test_a_flush_waits_for_a_pass_that_starts_after_it(scripted):
    def until_flushed():
        wait_for(lambda: running._flushes)
        return 3600

    running = scripted(until_flushed, lambda: threading.Event().wait(0.05) or 3600)
    running.start()
    wait_for(lambda: running.passes)
    running.flush(30)

    assert running.passes == 2


def test_a_wake_up_does_not_shorten_a_back_off_but_closing_does(scripted):
    running = scripted(BrokerUnavailable())
    running.backoff.failed = lambda error: 3600
    running.flush(30)
    running.flush(0.1)
    running.close()
    running.join(30)
    running.wake()

    assert (running.passes, has_thread()) == (1, False)


def test_an_idle_service_closes_its_connections_and_has_a_thread_only_on_demand(
    scripted, monkeypatch
):
    closers = []
    monkeypatch.setattr(service, "_IDLE_SECONDS", 0.01)
    monkeypatch.setattr(
        service, "close_databases", lambda: closers.append(threading.current_thread().name)
    )
    running = scripted(3600)
    assert not has_thread()

    running.wake()
    wait_for(lambda: "delayq-scripted" in closers)
    assert has_thread()
    running.flush(30)
    wait_for(lambda: not has_thread())
    running.flush(30)

    assert running.passes == 3
