"""A pytest plugin that marks the tests of `make test` as `quick`.

A test is quick unless it needs PostgreSQL or MySQL, is marked `slow`, or has a fixture that starts
processes. A few tests with real workers are marked `quick` by hand.
"""

import pytest

from tests.support.databases import servers_of

_SLOW_FIXTURES = {"_chromium", "demo", "manage", "shared_cluster"}


def pytest_addoption(parser):
    parser.addoption(
        "--quick-by-default",
        action="store_true",
        help="run only the quick tests, unless a path, -k, -m or --last-failed chooses tests",
    )


def pytest_configure(config):
    option = config.option
    is_chosen = (
        config.args_source is pytest.Config.ArgsSource.ARGS
        or option.keyword
        or option.markexpr
        or config.getoption("lf", False)
    )
    if option.quick_by_default and not is_chosen:
        option.markexpr = "quick"


# Before pytest's own hook applies -m.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        is_slow = item.get_closest_marker("slow") or _SLOW_FIXTURES.intersection(item.fixturenames)
        if not is_slow and not servers_of(item):
            item.add_marker("quick")
        elif item.get_closest_marker("quick") and servers_of(item):
            raise pytest.UsageError(f"{item.nodeid} needs a database server, so it is not quick.")
