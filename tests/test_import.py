import os
import subprocess
import sys

PROGRAM = """
import sys

def refuse_connections(event, arguments):
    assert event not in ("socket.connect", "sqlite3.connect"), event

sys.addaudithook(refuse_connections)

from django.apps import apps
from django.conf import settings
from django_delayq import Retry, delayed_task

@delayed_task(queue="orders", delay=60, retry=Retry(2), aliases=["mail:old"])
def double(number):
    return number * 2

double.using(key=1, priority="high")
double.by_key(1)
print(double(21), settings.configured, apps.apps_ready, dict(apps.all_models))
"""


def test_importing_and_declaring_need_no_settings_no_apps_and_no_connection():
    environment = {**os.environ, "DJANGO_SETTINGS_MODULE": ""}

    ran = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True
    )

    assert (ran.stdout, ran.stderr) == ("42 False False {}\n", "")


WITHOUT_POSIX = """
import importlib, os, pkgutil, signal, sys, unittest

# The standard library looks at these when it is imported, and has other code for Windows.
import asyncio, multiprocessing.connection, subprocess

sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
for name in "fork killpg geteuid getuid register_at_fork setpgid pwrite".split():
    delattr(os, name)
for name in "SIGKILL SIGHUP SIGALRM SIGUSR1 SIGPIPE SIGCHLD pthread_sigmask".split():
    delattr(signal, name)

import django
from django.conf import settings
from django.core.management import CommandError, call_command

settings.configure(
    INSTALLED_APPS=[
        "django.contrib.admin", "django.contrib.auth", "django.contrib.contenttypes",
        "django_delayq",
    ],
    DELAYQ={"URL": sys.argv[1], "AUDIT": "off", "OUTBOX": False},
)
django.setup()

import django_delayq
from django_delayq.testing import DelayQTestMixin

ONLY_IN_WORKERS = ("django_delayq.worker.", "django_delayq.backend", "django_delayq.testing._")
for module in pkgutil.walk_packages(django_delayq.__path__, "django_delayq."):
    if not module.name.startswith(ONLY_IN_WORKERS):
        importlib.import_module(module.name)

@django_delayq.delayed_task(name="double")
def double(number):
    return number * 2

print(double.enqueue(1).state)
call_command("delayq", "pause", "default")

class Test(DelayQTestMixin, django.test.SimpleTestCase):
    def runTest(self):
        job = double.using(delay=5).enqueue(21)
        self.delayq.advance(seconds=5)
        print(job.result())

unittest.TextTestRunner(stream=sys.stdout, verbosity=0).run(unittest.TestSuite([Test()]))
for command in (["runqueue"], ["delayq", "health"]):
    try:
        call_command(*command)
    except CommandError as error:
        print(error)

with django.test.override_settings(DELAYQ={"EAGER": True}):
    print(double.enqueue(4).result())
"""


def test_only_workers_need_a_posix_system(redis_server):
    environment = {**os.environ, "DJANGO_SETTINGS_MODULE": ""}

    ran = subprocess.run(
        [sys.executable, "-c", WITHOUT_POSIX, redis_server.url],
        env=environment,
        capture_output=True,
        text=True,
    )

    assert ran.stderr == ""
    state, _, result, *_, verdict, runqueue, health, eager = ran.stdout.splitlines()
    assert (state, result, verdict, eager) == ("ready", "42", "OK", "8")
    assert runqueue.startswith("Workers need a POSIX system")
    assert health.startswith("No worker runs here. Workers need a POSIX system")
