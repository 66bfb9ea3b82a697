import pytest

from tests.support.servers import HOST, RedisServer
from tests.support.waiting import wait_for


def pytest_itemcollected(item):
    # Every worker writes to the databases, and only this mark has them emptied afterwards.
    item.add_marker(pytest.mark.django_db(transaction=True))


@pytest.fixture(autouse=True)
def _troubles_are_declared(redis_server, configure):
    modules = ("flow", "leaks", "meddling", "troubles")
    configure(IMPORTS=[f"tests.project.{name}" for name in modules])


@pytest.fixture
def burst(manage):
    """Runs `runqueue --burst` to its end."""

    def burst(*arguments, **settings):
        worker = manage("runqueue", "--burst", *arguments, **settings)
        assert worker.wait(120) == 0
        return worker

    return burst


@pytest.fixture
def workers(manage, redis_server):
    """Starts so many workers, and waits until each listens for jobs."""

    def listening():
        return redis_server.client.pubsub_numsub("delayq:{default}:work")[0][1]

    def start(count, *arguments):
        before = listening()
        started = [manage("runqueue", *arguments) for _ in range(count)]
        wait_for(lambda: listening() >= before + count, 60)
        return started

    # Redis may have yet to notice that an earlier test's workers are gone.
    wait_for(lambda: not listening())
    return start


@pytest.fixture
def primary(own_redis):
    return own_redis("--appendonly", "yes", "--repl-diskless-sync-delay", "0")


@pytest.fixture
def replica(primary):
    with RedisServer("--replicaof", HOST, str(primary.port)) as server:
        yield server
