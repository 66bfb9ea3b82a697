"""A test that takes `client` runs on Redis, and again on the in-process one of users' tests."""

import pytest

from django_delayq.broker.connection.fake import FakeTopology
from django_delayq.core import runtime
from tests.broker.clock import Clock
from tests.support.claiming import HandWorker, declare_task


def pytest_collection_modifyitems(config, items):
    marked = (item for item in items if item.get_closest_marker("real_redis"))
    left_out = {item for item in marked if "in-process" in item.name}
    items[:] = [item for item in items if item not in left_out]
    config.hook.pytest_deselected(items=list(left_out))


@pytest.fixture(params=[False, True], ids=["redis", "in-process"])
def in_process(request):
    return request.param


@pytest.fixture
def client(request, in_process, configure):
    """A plain client of the empty Redis that the test starts with, and writes directly."""
    if not in_process:
        server = request.getfixturevalue("redis_server")
        configure(OUTBOX=False)
        yield server.client
        return
    if {"redis_server", "own_redis"}.intersection(request.fixturenames):
        pytest.fail("A test that needs a server must be marked real_redis.")
    configure(OUTBOX=False)
    redis = FakeTopology()
    with runtime.use(runtime.Runtime(make_server=redis.server)):
        yield redis.client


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
