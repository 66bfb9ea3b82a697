import pytest

from tests.broker.clock import Clock
from tests.support.claiming import HandWorker


@pytest.fixture(autouse=True)
def client(redis_server, configure):
    """A plain client of the empty Redis that every test here starts with, and writes directly."""
    configure(OUTBOX=False)
    return redis_server.client


@pytest.fixture
def clock(client, monkeypatch):
    return Clock(client, monkeypatch)


@pytest.fixture
def worker(client):
    return HandWorker()
