import importlib
import sys

import pytest

from django_delayq import ConfigurationError, delayed_task, get_queue
from django_delayq.core import registry

pytestmark = pytest.mark.usefixtures("scratch_registry")

TASKS = "from django_delayq import delayed_task\n@delayed_task\ndef work(): ...\n"


def first(): ...


def second(): ...


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"name": "taken"}, {"name": "taken"}),
        ({"name": "taken"}, {"name": "taken", "queue": "mail"}),
        ({"name": "taken"}, {"aliases": ["taken"]}),
        ({"aliases": ["mail:taken"]}, {"name": "taken"}),
    ],
)
def test_two_tasks_cannot_share_a_name(one, other):
    delayed_task(first, **one)

    with pytest.raises(ConfigurationError, match=r"named 'taken': .*first .* and .*second "):
        delayed_task(second, **other)
    assert registry.find("taken").function is first


def test_tasks_from_one_factory_need_names_of_their_own():
    def make():
        return delayed_task(name="made")(lambda: None)

    make()
    with pytest.raises(ConfigurationError, match="Two tasks"):
        make()


def test_earlier_names_lead_to_the_task_and_declare_their_queues():
    task = delayed_task(first, name="new", queue="here", aliases=["old", "there:older"])

    assert [registry.find(name).task for name in ("new", "old", "older")] == [task] * 3
    assert [found.task for found in registry.declarations()].count(task) == 1
    assert {"here", "there"} <= set(registry.queue_names())


def test_the_settings_can_declare_a_queue(configure):
    configure(QUEUES={"reports": {}})

    assert get_queue("reports").name == "reports"


def test_a_module_can_be_imported_anew(package):
    (package / "jobs.py").write_text(TASKS)

    module = importlib.reload(importlib.import_module("bakery.jobs"))

    assert registry.find("bakery.jobs.work").task is module.work


def test_looking_up_a_name_imports_nothing(package):
    (package / "jobs.py").write_text(TASKS)

    assert registry.find("bakery.jobs.work") is None
    assert "bakery" not in sys.modules
