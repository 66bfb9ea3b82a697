import pytest


@pytest.fixture(autouse=True)
def _on_redis_and_in_process(client):
    pass
