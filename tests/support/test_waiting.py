import pytest

from tests.support.waiting import wait_for


def test_a_wait_ends_when_its_time_is_up():
    with pytest.raises(AssertionError, match=r"Still None after 0\.01 s: nothing came"):
        wait_for(lambda: None, 0.01, "nothing came")
