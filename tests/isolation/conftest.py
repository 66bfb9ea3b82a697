import pytest

from tests.support.servers import RedisServer


@pytest.fixture
def redis():
    with RedisServer() as server:
        yield server
