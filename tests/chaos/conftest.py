import pytest

from tests.chaos.history import History


@pytest.fixture
def history():
    return History()
