"""The combinations of versions that are tested, and the tests that tell versions apart."""

import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]

_PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
_EXTRAS = _PROJECT["optional-dependencies"]
_OF_USERS_EXTRAS = [each for extra in _EXTRAS if extra != "dev" for each in _EXTRAS[extra]]


def name_of(requirement):
    return re.match(r"[\w.-]+", requirement)[0]


def floors(requirements):
    """Pins to the least versions that pyproject.toml allows, so that the two cannot disagree."""
    return {name_of(each): "==" + re.search(r">=([\d.]+)", each)[1] for each in requirements}


@dataclass(frozen=True)
class Corner:
    name: str
    python: str
    server: str  # a value of REDIS_BUILD
    pins: dict[str, str] = field(default_factory=dict)  # whatever is not here is the latest
    without: tuple[str, ...] = ()

    @property
    def requirements(self):
        """The `dev` extra spelt out, since pip cannot leave out a part of one."""
        tools = [each for each in _EXTRAS["dev"] if name_of(each) != _PROJECT["name"]]
        wanted = [each for each in _OF_USERS_EXTRAS + tools if name_of(each) not in self.without]
        return wanted + [name + pin for name, pin in self.pins.items()]


CORNERS = {
    corner.name: corner
    for corner in (
        Corner(
            "oldest",
            python="3.11",
            server="redis-7.0",
            pins=floors(_PROJECT["dependencies"]),
            without=("hiredis",),
        ),
        Corner(
            "old-extras",
            python="3.12",
            server="redis-7.4",
            pins={"django": "==5.2.*", "redis": "==6.*", "django-redis": "==6.*"}
            | floors(_OF_USERS_EXTRAS),
        ),
        Corner(
            "valkey",
            python="3.12",
            server="valkey-9",
            pins={"django": "==6.0.*", "redis": "==7.*"},
        ),
        Corner(
            "newest",
            python="3.13",
            server="redis-8",
            pins={"django": "==6.1.*", "redis": ">=8"},
            without=("django-tasks",),
        ),
    )
}

# CI runs these on the oldest corner, and has about two minutes for them.
SMOKE = [
    # Python, and cronsim
    "tests/unit",
    # redis-py and django-redis
    "tests/broker/test_connections.py",
    "tests/broker/test_outages.py",
    "tests/broker/test_resending.py",
    "tests/integration/test_checks.py",
    "tests/topologies/test_security.py",
    "tests/topologies/test_sentinel.py::test_a_sentinel_that_hangs_is_passed_over",
    "tests/topologies/on_cluster/test_routing.py::"
    "test_what_is_enqueued_during_a_move_waits_in_the_outbox",
    # The server's Lua. The first of these runs every script.
    "tests/broker/test_scripts.py",
    "tests/broker/test_cancel.py",
    "tests/broker/test_expiry.py",
    "tests/broker/test_leases.py",
    "tests/broker/test_malformed.py",
    "tests/broker/test_order.py",
    "tests/broker/test_rates.py",
    "tests/broker/test_ticks.py",
    # Django's transactions, migrations and admin
    "tests/outbox/test_committing.py",
    "tests/outbox/test_setbacks.py",
    "tests/integration/test_async.py",
    "tests/integration/test_migrations.py",
    "tests/admin/test_job_data.py",
    # The backport of django.tasks, and Django's test cases
    "tests/backend/test_enqueueing.py",
    "tests/backend/test_in_process.py",
    "tests/backend/test_results.py",
    "tests/testing/test_time.py",
    "tests/testing/test_transactions.py",
    "tests/context/test_locale.py",
    # All of them together, in a worker
    "tests/process/test_timers.py::"
    "test_an_unpaid_order_is_cancelled_and_a_paid_or_rolled_back_one_is_not",
]
