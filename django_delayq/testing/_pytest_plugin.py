"""The pytest fixture `delayq`, and the isolation of each test in eager mode.

pytest loads this in every project that has django-delayq installed. So it is installed outside
the package, as `django_delayq_pytest`, and imports neither the package nor Django until a test
asks for the fixture.
"""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from django_delayq.testing import Simulation


# pytest-django creates the test database only if it sees `db` among a test's fixtures.
@pytest.fixture
def delayq(request: pytest.FixtureRequest, db: None) -> Iterator["Simulation"]:
    """Simulate Redis, the workers and the clock for a test. Allows the database, as `db` does."""
    from django_delayq.testing import Simulation

    marker = request.node.get_closest_marker("django_db")
    aliases = marker.kwargs.get("databases") if marker else None
    with Simulation._start(["default"] if aliases is None else aliases) as simulation:
        yield simulation


def _isolated_if_eager() -> Iterator[None]:
    """In eager mode, end each scope's jobs with it."""
    eager = sys.modules.get("django_delayq.worker.in_process.eager")
    with eager.isolated() if eager else nullcontext():
        yield


_delayq_eager_module = pytest.fixture(_isolated_if_eager, scope="module", autouse=True)
_delayq_eager_class = pytest.fixture(_isolated_if_eager, scope="class", autouse=True)
_delayq_eager_test = pytest.fixture(_isolated_if_eager, autouse=True)


@pytest.fixture(autouse=True)
def _delayq_first(request: pytest.FixtureRequest) -> None:
    """Set `delayq` up before other fixtures, whose jobs would otherwise go to the real Redis."""
    if "delayq" in request.fixturenames:
        request.getfixturevalue("delayq")
