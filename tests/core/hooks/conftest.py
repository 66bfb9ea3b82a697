import pytest

JOBS = "tests.core.hooks.jobs"


def pytest_itemcollected(item):
    # Every worker writes to the databases, and only this mark has them emptied afterwards.
    item.add_marker(pytest.mark.django_db(transaction=True))


@pytest.fixture(autouse=True)
def _jobs_are_declared(redis_server, configure, journal):
    configure(IMPORTS=[JOBS], OUTBOX=["default"])


@pytest.fixture
def use(configure):
    """Lists these classes in DELAYQ["CONTEXT"]."""
    return lambda *hooks: configure(CONTEXT=[f"{h.__module__}.{h.__name__}" for h in hooks])


@pytest.fixture
def burst(manage):
    def burst(*arguments, **settings):
        worker = manage("runqueue", "--burst", "--queues", "default", *arguments, **settings)
        assert worker.wait() == 0
        return worker

    return burst
