import pytest

from tests.support.servers import HOST, RedisServer


def pytest_itemcollected(item):
    # Every worker writes to the databases, and only this mark has them emptied afterwards.
    item.add_marker(pytest.mark.django_db(transaction=True, databases="__all__"))


@pytest.fixture(autouse=True)
def _troubles_are_declared(redis_server, configure):
    configure(IMPORTS=["tests.project.leaks", "tests.project.meddling", "tests.project.troubles"])


@pytest.fixture
def burst(manage):
    """Runs `runqueue --burst` to its end."""

    def burst(*arguments, **settings):
        worker = manage("runqueue", "--burst", *arguments, **settings)
        assert worker.wait(120) == 0
        return worker

    return burst


@pytest.fixture
def primary(own_redis):
    return own_redis("--appendonly", "yes", "--repl-diskless-sync-delay", "0")


@pytest.fixture
def replica(primary):
    with RedisServer("--replicaof", HOST, str(primary.port)) as server:
        yield server
