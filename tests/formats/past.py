"""Sets back the clock of this process, and the one that its scripts see in a real Redis.

Data that is saved in the past is stale from its first day. So the tests cannot begin to fail as it
ages, nor on a machine whose clock is behind that of the one which saved it.
"""

import shutil
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import time_machine
from django.conf import settings
from django.test import override_settings

from django_delayq.broker.connection import scripts

_TIME = "redis.pcall('TIME')"


@contextmanager
def back_at(moment):
    seconds = int(time.time() - moment.timestamp())
    earlier = f"(function(time) return {{ time[1] - {seconds}, time[2] }} end)({_TIME})"
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(scripts._LUA, Path(folder, "lua"))
        for file in copy.rglob("*.lua"):
            file.write_text(file.read_text().replace(_TIME, earlier))
        scripts.script.cache_clear()
        with (
            mock.patch.object(scripts, "_LUA", copy),
            time_machine.travel(time.time() - seconds),
            # New settings make the package forget what it knew of Redis's clock.
            override_settings(DELAYQ=dict(settings.DELAYQ)),
        ):
            yield
        scripts.script.cache_clear()
