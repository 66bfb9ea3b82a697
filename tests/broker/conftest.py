import pytest

from tests.broker.clock import Clock
from tests.support.claiming import HandWorker, declare_task


@pytest.fixture(autouse=True)
def client(redis_server, configure):
    """A plain client of the empty Redis that every test here starts with, and writes directly."""
    configure(OUTBOX=False)
    return redis_server.client


@pytest.fixture
def clock(client, monkeypatch):
    return Clock(client, monkeypatch)


@pytest.fixture
def declare(scratch_registry):
    """Declares a task with the given options, for this test alone."""
    return declare_task


@pytest.fixture
def worker(client):
    return HandWorker()
