"""The same as pytest's functions."""

import pytest

from .eager_cases import leave_a_mess
from .tasks import bake


@pytest.mark.parametrize("fixture", ["db", "transactional_db", "delayq", "tmp_path"] * 2)
@pytest.mark.django_db
def test_with_a_database(request, fixture):
    request.getfixturevalue(fixture)
    leave_a_mess()


@pytest.mark.parametrize("turn", range(2))
def test_without_a_database(turn):
    leave_a_mess()


class TestWithAWiderFixture:
    @pytest.fixture(scope="class", autouse=True)
    def _timer(self):
        bake.using(key="shared", delay=60).enqueue()

    @pytest.mark.parametrize("turn", range(2))
    def test_each_has_its_timer(self, db, turn):
        leave_a_mess(inherited=1)


def test_after_the_wider_fixture():
    leave_a_mess()
