"""The combinations of versions that are tested, and the tests that tell versions apart."""

import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[3]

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
            python="3.13",
            server="valkey-9",
            pins={"django": "==6.0.*", "redis": "==7.*"},
        ),
        Corner(
            "newest",
            python="3.14",
            server="redis-8",
            pins={"django": "==6.1.*", "redis": ">=8"},
            without=("django-tasks",),
        ),
    )
}

# CI runs these on the oldest corner, and has about two minutes for them.
SMOKE = [
    # Python, and cronsim
    "tests/core/options",
    "tests/core/redaction",
    "tests/core/test_annotations.py",
    "tests/core/test_codec.py",
    "tests/core/test_conversions.py",
    "tests/core/test_ids.py",
    "tests/core/test_labels.py",
    "tests/core/test_registry.py",
    "tests/core/test_settings.py",
    "tests/core/test_redis_url.py",
    "tests/core/test_times.py",
    "tests/test_error_names.py",
    "tests/test_import.py",
    "tests/broker/connection/test_clock.py",
    "tests/broker/connection/test_script_assembly.py",
    "tests/worker/process/test_prefetch.py",
    "tests/worker/supervisor/test_status_files.py",
    # redis-py and django-redis
    "tests/broker/connection/test_connections.py",
    "tests/broker/connection/test_outages.py",
    "tests/broker/connection/test_resending.py",
    "tests/test_checks.py",
    "tests/broker/connection/test_security.py",
    "tests/broker/connection/test_sentinel.py::test_a_sentinel_that_hangs_is_passed_over",
    "tests/broker/connection/on_cluster/test_routing.py::"
    "test_what_is_enqueued_during_a_move_waits_in_the_outbox",
    # The server's Lua. The first of these runs every script.
    "tests/broker/lua/test_scripts.py",
    "tests/broker/lua/test_cancel.py",
    "tests/broker/lua/test_expiry.py",
    "tests/broker/lua/test_leases.py",
    "tests/broker/lua/test_malformed.py",
    "tests/broker/lua/test_order.py",
    "tests/broker/lua/test_rates.py",
    "tests/broker/lua/test_ticks.py",
    # Django's transactions, migrations and admin
    "tests/db/outbox/test_committing.py",
    "tests/engine/test_setbacks.py",
    "tests/api/test_async.py",
    "tests/db/test_migrations.py",
    "tests/admin/test_job_data.py",
    # Django's mail, which 6.0 and 6.1 both changed
    "tests/mail/test_messages.py",
    "tests/mail/test_sending.py",
    "tests/mail/test_setup.py",
    # The backport of django.tasks, and Django's test cases
    "tests/backend/test_enqueueing.py",
    "tests/backend/test_in_process.py",
    "tests/backend/test_results.py",
    "tests/testing/eager",
    "tests/testing/test_time.py",
    "tests/testing/test_transactions.py",
    "tests/core/hooks/test_locale.py",
    # All of them together, in a worker
    "tests/worker/process/test_timers.py::"
    "test_an_unpaid_order_is_cancelled_and_a_paid_or_rolled_back_one_is_not",
]
