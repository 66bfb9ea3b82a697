import pytest

from tests.example.visitor import Visitor


@pytest.fixture
def visitor(demo):
    return Visitor(demo.url)
