"""The same as pytest's functions."""

import pytest

from .eager_cases import leave_a_mess


@pytest.mark.parametrize("fixture", ["db", "transactional_db", "delayq", "tmp_path"] * 2)
@pytest.mark.django_db
def test_with_a_database(request, fixture):
    request.getfixturevalue(fixture)
    leave_a_mess()


@pytest.mark.parametrize("turn", range(2))
def test_without_a_database(turn):
    leave_a_mess()
