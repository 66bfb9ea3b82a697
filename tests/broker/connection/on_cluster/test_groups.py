"""The tests of groups and locks that use keys of their own, wake-ups or a loss of data."""

import pytest

from tests.broker.lua.test_groups import (  # noqa: F401
    test_a_hold_without_limits_is_back_before_its_job_is,
    test_a_worker_puts_back_its_groups_starts_and_holds,
    test_an_idle_group_leaves_nothing_although_no_job_follows,
    test_the_groups_keys_count_as_lost_only_if_they_go_early,
    test_the_groups_keys_expire_only_after_the_last_worker_has_left,
    test_the_records_put_back_a_groups_starts_and_holds,
)
from tests.broker.lua.test_locks import (  # noqa: F401
    holder,
    task,
    test_a_hundred_caught_up_ticks_run_one_at_a_time_in_order,
    test_releasing_a_lock_wakes_the_workers,
    tick,
)


@pytest.fixture
def client(client, redis_server):
    """Only the queue's own node, since these tests list its keys and subscribe to it."""
    return redis_server.homes["default"].client
