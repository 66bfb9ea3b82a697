import pytest

from django_delayq.core import registry
from tests.db.helpers import Mishaps


@pytest.fixture(autouse=True)
def _no_atomic_task_puts_a_database_in_use(scratch_registry):
    """Other tests declare some, if they share this process."""
    for declaration in registry.declarations():
        if declaration.options.atomic:
            del registry._by_name[declaration.options.name]


@pytest.fixture(autouse=True)
def redis(redis_server):
    mishaps = Mishaps(redis_server.client)
    yield mishaps
    mishaps.come_back()
