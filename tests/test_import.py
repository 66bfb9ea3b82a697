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
