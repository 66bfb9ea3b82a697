import pytest
from django.utils import timezone

from django_delayq import delayed_task
from django_delayq.api.workflows import steps
from django_delayq.core import registry
from django_delayq.testing._pytest_plugin import delayq  # noqa: F401 - not the installed copy


@pytest.fixture(autouse=True)
def _no_other_tasks(request, scratch_registry):
    """Other tests' modules have declared schedules and limits."""
    for name, declaration in list(registry._by_name.items()):
        if declaration.function.__module__ not in (request.module.__name__, steps.__name__):
            del registry._by_name[name]


@pytest.fixture
def log():
    """The label of each run of a task from `declare`, and its seconds since the test began."""
    return []


@pytest.fixture
def declare(delayq, log):  # noqa: F811
    began = timezone.now()

    def declare(name="noted", then=lambda: None, **options):
        def noted(label=name):
            log.append((label, (timezone.now() - began).total_seconds()))
            return then()

        return delayed_task(noted, name=name, **options)

    return declare
