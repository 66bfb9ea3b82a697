import pytest

from django_delayq import delayed_task, delayed_workflow
from django_delayq.core import registry
from django_delayq.testing._pytest_plugin import delayq  # noqa: F401 - not the installed copy
from tests.project.models import Effect

OWN_JOB = pytest.mark.parametrize("options", [{}, {"queue": "other"}], ids=["inline", "own job"])


@pytest.fixture(autouse=True)
def _no_other_tasks(db, scratch_registry, delayq):  # noqa: F811
    """Other tests' modules have declared schedules and limits."""
    for name in registry._by_name.keys() - registry.built_in.keys():
        del registry._by_name[name]


@pytest.fixture
def calls():
    """The name and the arguments of each call of a task from `step`."""
    return []


@pytest.fixture
def step(calls):
    """Declares a task that writes an Effect with its name, and then returns what `then` does."""

    def step(name, then=lambda *args: None, **options):
        def function(*args):
            calls.append((name, *args) if args else name)
            Effect.objects.create(label=name)
            return then(*args)

        return delayed_task(function, name=name, **options)

    return step


def deploy(body=None, **options):
    """Declare the workflow `flow`, in place of any earlier code for it."""
    if body is None:
        return lambda body: deploy(body, **options)
    registry._by_name.pop("flow", None)
    return delayed_workflow(body, name="flow", **options)


def effects():
    return list(Effect.objects.order_by("pk").values_list("label", flat=True))


def failing(times, error=ValueError, result=None):
    """A function that raises so many times, and then returns."""
    left = [times]

    def function(*args):
        left[0] -= 1
        if left[0] >= 0:
            raise error("boom")
        return result

    return function
