import pytest

from tests.tools.chaos.history import History


@pytest.fixture
def history():
    return History()
