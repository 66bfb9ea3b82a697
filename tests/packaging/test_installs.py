"""A wheel and a git install each work on their own, away from the checkout."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.packaging import installs
from tests.support.servers import RedisServer

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["wheel", "git_url"])
def python(request, tmp_path_factory):
    source = request.getfixturevalue(request.param)
    return installs.install(source, folder=tmp_path_factory.mktemp("install"))


def test_the_install_has_its_data_files(python):
    [package] = python.parents[1].glob("lib/*/site-packages/django_delayq")
    expected = [
        "broker/lua/*.lua",
        "broker/lua/lib/*.lua",
        "locale/zh_Hans/LC_MESSAGES/django.mo",
        "migrations/0001_*.py",
        "py.typed",
        "static/**/*.css",
        "templates/**/*.html",
    ]

    assert [pattern for pattern in expected if not any(package.glob(pattern))] == []


def test_the_install_adds_only_the_package_and_its_pytest_plugin(python):
    [record] = python.parents[1].glob("lib/*/site-packages/django_delayq-*.dist-info/RECORD")

    top_level = {line.split(",")[0].split("/")[0] for line in record.read_text().splitlines()}

    assert top_level == {"django_delayq", "django_delayq_pytest.py", record.parent.name}


def test_a_new_project_cancels_the_unpaid_order_and_not_the_paid_one(python, tmp_path):
    project = shutil.copytree(Path(__file__).with_name("tiny_project"), tmp_path / "project")
    manage = [python, "-m", "django"]

    with RedisServer() as redis:
        env = installs.clean_environment(DJANGO_SETTINGS_MODULE="settings", REDIS_URL=redis.url)
        installs.run(*manage, "migrate", "--run-syncdb", cwd=project, env=env)
        with subprocess.Popen([*manage, "runqueue"], cwd=project, env=env) as worker:
            try:
                statuses = installs.run(python, "scenario.py", cwd=project, env=env)
            finally:
                worker.terminate()

    assert statuses == "paid cancelled"
    assert worker.returncode == 0
