"""Tasks that misbehave, or take their time, for the tests of real workers."""

import asyncio
import contextvars
import ctypes
import functools
import os
import pkgutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from asgiref.sync import sync_to_async
from django.contrib.auth.models import Group
from django.db import connections, transaction
from django.dispatch import receiver
from django.utils import timezone, translation

from django_delayq import Fatal, Retry, RetryAfter, current_job, delayed_task, signals
from tests.project.journal import VARIABLE, note
from tests.project.tasks import mark_mail

tenant = contextvars.ContextVar("tenant", default=None)


def gate_path(name):
    return Path(f"{os.environ[VARIABLE]}.{name}")


def open_gate(name):
    gate_path(name).touch()


@delayed_task(retry=0)
def wait_at_gate(name, label=None):
    note("began", label=label)
    try:
        while not gate_path(name).exists():
            time.sleep(0.01)
    finally:
        note("cleaned up", label=label)
    note("ran", label=label)


@delayed_task(retry=0)
async def await_gate(name, label=None):
    note("began", label=label)
    try:
        while not gate_path(name).exists():
            await asyncio.sleep(0.01)
    finally:
        note("cleaned up", label=label)
    note("ran", label=label)
    return label


@delayed_task(retry=0)
def block_in_c(label=None):
    helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
    note("began", label=label, helper=helper.pid)
    time.sleep(120)


@delayed_task(retry=0)
def swallow_the_timeout():
    note("began", label=None)
    while True:
        try:
            while True:
                time.sleep(0.01)
        except BaseException:
            note("swallowed", label=None)


@delayed_task(retry=0)
async def aswallow_the_timeout():
    note("began", label=None)
    while True:
        try:
            await asyncio.sleep(120)
        except asyncio.CancelledError:
            note("swallowed", label=None)


@delayed_task(retry=0)
def wait_at_gate_of_attempt():
    attempt = current_job().attempt
    wait_at_gate(f"attempt {attempt}")
    return attempt


@delayed_task(retry=0)
def hold_the_gil(seconds):
    note("began", label=None)
    # PyDLL, unlike CDLL, keeps the GIL during the call.
    ctypes.PyDLL(None).sleep(seconds)


@delayed_task(retry=0)
def compute_with_the_gil(seconds):
    # A loop that runs no Python code never lets another thread have the GIL.
    all(map((time.monotonic() + seconds).__gt__, iter(time.monotonic, None)))


@delayed_task(retry=0)
def leave_a_thread_that_takes_the_gil(gate):
    def run():
        while not gate_path(gate).exists():
            time.sleep(0.01)
        ctypes.PyDLL(None).sleep(120)

    threading.Thread(target=run, daemon=True).start()


@delayed_task(retry=0)
async def leave_a_callback_that_blocks_the_loop(gate):
    def block():
        while not gate_path(gate).exists():
            time.sleep(0.01)

    asyncio.get_running_loop().call_soon(block)


@delayed_task(retry=0)
async def block_the_loop():
    note("began", label=None)
    time.sleep(120)


@delayed_task(retry=0)
def kill_own_process():
    note("crashed", label=None)
    os.kill(os.getpid(), signal.SIGKILL)


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("not even this works")


def _recurse():
    _recurse()


ERRORS = {
    "exit": lambda: SystemExit(3),
    "interrupt": KeyboardInterrupt,
    "cancelled": asyncio.CancelledError,
    "generator exit": GeneratorExit,
    "stop iteration": StopIteration,
    "unprintable": Unprintable,
    "recursion": _recurse,
    "group": lambda: ExceptionGroup("several", [ValueError(1), KeyError(2)]),
    "nul": lambda: ValueError("before\x00after \ud800"),
    "huge": lambda: ValueError("x" * 10_000_000),
    "fatal": lambda: Fatal("no such account"),
    "bad postponement": lambda: RetryAfter(float("nan")),
    "key": lambda: KeyError("missing"),
}


@delayed_task(retry=0)
def throw(kind):
    note("ran", label=kind)
    raise ERRORS[kind]()


@delayed_task(retry=0)
async def athrow(kind):
    raise ERRORS[kind]()


@delayed_task(retry=Retry(3, backoff=0))
def return_junk(kind):
    note("ran", label=kind)
    return {"object": object(), "huge": "x" * 2_000_000, "model": Group(name="staff")}[kind]


@delayed_task(retry=0)
def postpone(times, delay=0):
    note("ran", label=None)
    if current_job().attempt <= times:
        raise RetryAfter(delay)


def _surroundings():
    return [translation.get_language(), timezone.get_current_timezone_name(), tenant.get()]


def _litter():
    translation.activate("de")
    timezone.activate("Australia/Sydney")
    tenant.set("acme")
    raise ValueError(repr(_surroundings()))


@delayed_task(retry=0)
def litter():
    _litter()


@delayed_task(retry=0)
async def alitter():
    _litter()


@delayed_task
def look_around():
    return _surroundings()


@delayed_task
async def alook_around():
    return _surroundings()


@delayed_task(retry=0)
def backend_pid():
    with connections["postgres"].cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return cursor.fetchone()[0]


@delayed_task(retry=0)
async def abackend_pid():
    return await sync_to_async(backend_pid)()


@delayed_task(retry=0)
def count_logged_queries():
    Group.objects.count()
    return len(connections["default"].queries_log)


@delayed_task(retry=0)
def create_group(name, leave_transaction_open=False):
    if leave_transaction_open:
        transaction.atomic().__enter__()
    Group.objects.create(name=name)


@delayed_task(retry=0)
def log_in(user, password, fail=False):
    if fail:
        raise PermissionError(f"{password!r} is wrong for {user}")


@delayed_task
def describe_own_job():
    job = current_job()
    return job.id, job.attempt, job.key, job.due_at


@delayed_task
def send_mail_next(label):
    mark_mail.enqueue(label)


@delayed_task
def mark_after_gate(name, label):
    wait_at_gate(name)
    mark_mail.enqueue(label)


def _plain_decorator(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


@delayed_task
@_plain_decorator
async def async_in_disguise(value):
    await asyncio.sleep(0)
    return value


if os.environ.get("DELAYQ_TEST_SIGNALS"):

    @receiver([signals.job_started, signals.job_succeeded, signals.job_failed, signals.job_dead])
    def note_signal(signal, sender, job, error=None, **kwargs):
        [name] = [name for name, value in vars(signals).items() if value is signal]
        details = {"task": sender.name, "error": error and type(error).__name__}
        note("signal", label=name, job=job.id, state=job.state, **details)
        raise RuntimeError("a receiver's bug")


if os.environ.get("DELAYQ_TEST_SLOW_RECEIVER"):

    @receiver(signals.job_succeeded)
    def wait_then_note(job, **kwargs):
        while not gate_path("receiver").exists():
            time.sleep(0.01)
        note("signal", label=job.id)


def _jam(path):
    """Makes a function or method hang for as long as the file of the gate "jam" exists."""
    owner_path, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(owner_path)
    function = getattr(owner, name)

    def jammed(*args, **kwargs):
        if gate_path("jam").exists():
            note("jammed", label=None)
        while gate_path("jam").exists():
            time.sleep(0.01)
        return function(*args, **kwargs)

    setattr(owner, name, jammed)


if jammed_path := os.environ.get("DELAYQ_TEST_JAM"):
    _jam(jammed_path)
