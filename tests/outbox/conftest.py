import pytest

from django_delayq.outbox import databases
from tests.outbox.helpers import Mishaps


@pytest.fixture(autouse=True)
def _no_database_is_remembered_as_failing():
    databases._failed_at.clear()


@pytest.fixture(autouse=True)
def redis(redis_server):
    mishaps = Mishaps(redis_server.client)
    yield mishaps
    mishaps.come_back()
