"""Here the queue's Redis is a Cluster, also for tests that are written for a single server."""

import time

import pytest

from django_delayq.broker.connection import client as client_module
from django_delayq.broker.connection import scripts
from tests.broker.connection.cluster import Cluster


@pytest.fixture(scope="session")
def shared_cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def redis_server(shared_cluster, settings):
    shared_cluster.client.flushall()
    imports = [f"tests.project.{name}" for name in ("flow", "troubles")]
    settings.DELAYQ = {"URL": shared_cluster.url, "CLUSTER": True, "IMPORTS": imports}
    return shared_cluster


@pytest.fixture
def client(redis_server, configure):
    configure(OUTBOX=False)
    return redis_server.client


class Clock:
    """Writes the time into the scripts, since no key could hold it for every slot."""

    def __init__(self):
        self.millis = int(time.time()) * 1000

    def advance(self, seconds):
        self.millis += round(seconds * 1000)

    def script(self, name):
        now = b"{%d, %d}" % (self.millis // 1000, self.millis % 1000 * 1000)
        source = scripts.script(name).source.replace(b"redis.pcall('TIME')", now)
        return scripts.Script.of(source)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(client_module, "script", clock.script)
    return clock
