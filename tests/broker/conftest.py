"""A test that takes `client` runs on Redis, and again on the in-process one of users' tests."""

import functools
import re

import pytest

from django_delayq.broker.connection import client as client_module
from django_delayq.broker.connection.fake import FakeTopology
from django_delayq.broker.connection.scripts import Script
from django_delayq.core import runtime
from tests.broker.clock import Clock
from tests.broker.flow_model import RESERVE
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
def small_reserve(clock, monkeypatch):
    """Lets jobs be prefetched under small limits."""
    usual = client_module.script

    @functools.cache
    def script(name):
        pattern = rb"(RESERVED_STARTS|RESERVED_SLOTS) = \d+"
        return Script.of(re.sub(pattern, rb"\1 = %d" % RESERVE, usual(name).source))

    monkeypatch.setattr(client_module, "script", script)


@pytest.fixture
def declare(scratch_registry):
    """Declares a task with the given options, for this test alone."""
    return declare_task


@pytest.fixture
def worker(client):
    return HandWorker()
