import importlib
import importlib.util
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from django.core import checks

from django_delayq import ConfigurationError, Retry, delayed_task
from django_delayq.backend import framework
from django_delayq.core import registry
from tests.backend.framework import BACKEND, IMMEDIATE, PACKAGE, InvalidTask, task, task_backends

pytestmark = pytest.mark.usefixtures("scratch_registry")

SOURCE = f"from {PACKAGE} import task\n@task(queue_name='oven')\ndef bake(): ...\n"


def plain(context=None): ...


def problems():
    """Each once, though Django 6 and the backport both run the check where both are in use."""
    # With no list of databases, Django 6.1's own checks would connect to them all.
    messages = checks.run_checks(databases=[])
    return sorted({message.msg for message in messages if message.id == "delayq.E010"})


def test_the_backend_supports_every_feature(jobs):
    flags = [name for name in dir(framework.BaseTaskBackend) if name.startswith("supports_")]

    assert [getattr(task_backends["default"], flag) for flag in flags] == [True] * 4


@pytest.mark.parametrize(("file", "name"), [("tasks.py", "tasks"), ("jobs.py", "jobs")])
def test_tasks_and_queues_are_found_at_the_start(package, settings, configure, file, name):
    (package / file).write_text(SOURCE)
    configure(IMPORTS=["bakery.jobs"])
    settings.TASKS = {
        "default": {"BACKEND": BACKEND, "QUEUES": ["oven"]},
        "unused": {"BACKEND": BACKEND, "QUEUES": ["cellar"]},
    }

    settings.INSTALLED_APPS = ["django_delayq", "bakery"]

    assert registry.find(f"bakery.{name}.bake").task is sys.modules[f"bakery.{name}"].bake
    assert {"oven", "cellar"} <= set(registry.queue_names())


def test_another_backends_tasks_are_found_but_not_its_queues(package, settings):
    (package / "tasks").mkdir()
    (package / "tasks" / "__init__.py").write_text("from . import bread")
    (package / "tasks" / "bread.py").write_text(f"{SOURCE}nameless = task(lambda: 1)")
    settings.TASKS = {
        "default": {"BACKEND": IMMEDIATE, "QUEUES": []},
        "later": {"BACKEND": BACKEND},
    }

    settings.INSTALLED_APPS = ["django_delayq", "bakery"]

    assert registry.find("bakery.tasks.bread.bake")
    assert "oven" not in registry.queue_names()


def test_a_project_that_does_not_use_the_backend_declares_nothing(package, settings):
    (package / "tasks.py").write_text(SOURCE)
    settings.TASKS = {"default": {"BACKEND": IMMEDIATE, "QUEUES": []}, "typo": {"BACKEND": "no.Ne"}}

    settings.INSTALLED_APPS = ["django_delayq", "bakery"]

    assert registry.find("bakery.tasks.bake") is None


@pytest.mark.parametrize("value", [["sweep"], {"sweep": "daily"}])
def test_a_projects_own_setting_named_tasks_is_left_alone(package, settings, value):
    (package / "tasks.py").touch()
    settings.TASKS = value

    settings.INSTALLED_APPS = ["django_delayq", "bakery"]

    assert "bakery.tasks" in sys.modules


def test_a_module_can_be_imported_anew(package, settings):
    (package / "jobs.py").write_text(SOURCE)
    settings.TASKS = {"default": {"BACKEND": BACKEND, "QUEUES": []}}

    module = importlib.reload(importlib.import_module("bakery.jobs"))

    assert registry.find("bakery.jobs.bake").task is module.bake
    assert "oven" in registry.queue_names()


@pytest.mark.parametrize("decorators", [(task, delayed_task), (delayed_task, task)])
def test_both_decorators_cannot_declare_one_name(jobs, decorators):
    decorators[0](plain)

    with pytest.raises(ConfigurationError, match="Both @delayed_task and Django's @task"):
        decorators[1](plain)


def test_a_function_either_takes_the_context_or_does_not(jobs):
    task(plain)

    with pytest.raises(InvalidTask, match="both with and without takes_context"):
        task(takes_context=True)(plain)


def test_options_take_what_delayed_task_takes(jobs, change_alias):
    retry = Retry(delays=[1, 5])
    change_alias("default", OPTIONS={"retry": retry, "timeout": timedelta(hours=1)})

    jobs.add.using()

    options = registry.find("tests.backend.jobs.add").options
    assert (options.retry, options.timeout, problems()) == (retry, 3600, [])


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        ({"OPTIONS": {"retries": 3}}, "the key 'retries' is unknown. Did you mean 'retry'?"),
        ({"OPTIONS": {"TIMEOUT": 3}}, "Did you mean 'timeout'?"),
        ({"OPTIONS": {"retry": -1}}, "retry must be a Retry or a count"),
        ({"OPTIONS": {"retry": {"time": 2}}}, "Did you mean 'times'?"),
        ({"OPTIONS": {"retry": {"times": 2, "factor": 0}}}, "factor must be a number"),
        ({"OPTIONS": {"keep_result": "a while"}}, "keep_result must be a timedelta"),
        ({"OPTIONS": {"expires": datetime.now(UTC)}}, "expires must be a duration"),
        ({"OPTIONS": {"database": "postgre"}}, "Did you mean 'postgres'?"),
        ({"OPTIONS": None}, '["OPTIONS"], it must be a dict'),
        ({"QUEUES": "mail"}, '["QUEUES"], it must be a list'),
        ({"QUEUES": None}, '["QUEUES"], it must be a list'),
        ({"QUEUES": ["two words"]}, "must be 1 to 40 letters"),
        ({"QUEUE": ["mail"]}, "Did you mean 'QUEUES'?"),
        ({"retry": 3}, 'It belongs in "OPTIONS".'),
    ],
)
def test_a_bad_setting_fails_the_check_and_each_enqueue(change_alias, keys, text):
    change_alias("default", **keys)

    declared = task(plain)

    [problem] = problems()
    assert problem.startswith('In TASKS["default"]')
    assert text in problem
    with pytest.raises(ConfigurationError) as caught:
        declared.enqueue()
    assert str(caught.value) == problem


@pytest.mark.parametrize(
    ("installed", "apps", "chosen"),
    [
        ({"django.tasks", "django_tasks"}, ["django_tasks_db"], "django.tasks"),
        ({"django.tasks", "django_tasks"}, ["django_tasks"], "django_tasks"),
        ({"django.tasks", "django_tasks"}, ["django_tasks.apps.TasksAppConfig"], "django_tasks"),
        ({"django_tasks"}, [], "django_tasks"),
    ],
)
def test_the_backport_is_used_where_it_is_listed_or_alone(monkeypatch, installed, apps, chosen):
    with monkeypatch.context() as patch:
        patch.setattr(framework.settings, "INSTALLED_APPS", apps)
        patch.setattr(importlib.util, "find_spec", installed.__contains__)

        assert framework._choose() == chosen


def test_without_either_framework_the_start_says_what_to_install():
    program = f"""
import sys
sys.modules["django.tasks"] = sys.modules["django_tasks"] = None
import django
from django.conf import settings
tasks = {{"default": {{"BACKEND": "{BACKEND}"}}}}
settings.configure(INSTALLED_APPS=["django_delayq"], TASKS=tasks)
django.setup()
"""

    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert "ImportError: DelayQBackend needs django.tasks" in ran.stderr
    assert 'pip install "django-tasks' in ran.stderr
