import pytest

from tests.outbox.helpers import Mishaps


@pytest.fixture(autouse=True)
def redis(redis_server):
    mishaps = Mishaps(redis_server.client)
    yield mishaps
    mishaps.come_back()
