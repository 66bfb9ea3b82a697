"""The broker's tests of dependencies, with each queue on a node of its own."""

from tests.broker.lua import test_conditions
from tests.broker.lua import test_dependencies as shared

_without_records = shared._without_records
globals().update(
    (name, test)
    for module in (shared, test_conditions)
    for name, test in vars(module).items()
    # One starts a single server of its own.
    if name.startswith("test_") and "own_redis" not in test.__code__.co_varnames
)
