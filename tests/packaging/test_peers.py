"""A project can move over one task at a time, with Celery and django-rq still in place."""

import json
import shutil
from pathlib import Path

import pytest

from tests.packaging import installs
from tests.support.servers import RedisServer

pytestmark = pytest.mark.slow


def test_it_installs_and_works_beside_celery_and_django_rq(wheel, tmp_path):
    python = installs.install(wheel, "celery[redis]", "django-rq", folder=tmp_path)
    assert installs.pip(python, "check") == "No broken requirements found."
    project = shutil.copytree(Path(__file__).with_name("mixed_project"), tmp_path / "project")

    with RedisServer() as redis:
        env = installs.clean_environment(DJANGO_SETTINGS_MODULE="settings", REDIS_URL=redis.url)
        output = installs.run(python, "scenario.py", cwd=project, env=env)

    assert json.loads(output.splitlines()[-1]) == {
        "our result": "delayq greets Ada",
        "left for Celery": 1,
        "left for RQ": 1,
        "the admin's index links to": {"delayq": True, "rq": True},
        "our records show the job": True,
        "RQ's page shows its queue": True,
    }
