"""Someone with a small project of their own, whose commands run in processes of their own."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.packaging import installs
from tests.support.waiting import wait_for


class Developer:
    def __init__(self, folder, database, redis):
        shutil.copytree(Path(__file__).with_name("user_project"), folder)
        self.folder = folder
        self._redis = redis
        self.env = installs.clean_environment(
            PYTHONPATH=os.pathsep.join(map(str, [installs.CHECKOUT, folder])),
            DJANGO_SETTINGS_MODULE="settings",
            DELAYQ_HEALTH_DIR=str(folder),
            BAKERY_DATABASE=json.dumps(database),
            BAKERY_REDIS=redis.url,
        )

    def run(self, *command, **env):
        return installs.run(sys.executable, "-m", *command, cwd=self.folder, env=self.env | env)

    def evaluate(self, code):
        imports = "from bakery.tasks import bake; from django_delayq import get_job"
        return self.run("django", "shell", "-v0", "-c", f"{imports}\n{code}")

    @contextmanager
    def worker(self):
        runqueue = [sys.executable, "-m", "django", "runqueue"]
        with subprocess.Popen(runqueue, cwd=self.folder, env=self.env) as worker:
            try:
                wait_for(lambda: self._redis.client.exists("delayq:{default}:workers"), timeout=60)
                yield
            finally:
                worker.terminate()
