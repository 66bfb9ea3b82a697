"""What a project hears of a database that would not work, or not as it is set up."""

import pytest
from django.core import checks
from django.db import connections, transaction

from django_delayq import ConfigurationError
from django_delayq.core import registry
from django_delayq.db import sql
from tests.isolation.developer import Developer
from tests.project.tasks import echo

SUPPORTED = "PostgreSQL, MySQL, MariaDB and SQLite"
VIEW = """
import time
from django.db import transaction
from django_delayq.models import JobRecord
for _ in range(100):
    with transaction.atomic():
        JobRecord.objects.exists()
        time.sleep(0.01)
        job = bake.enqueue()
    time.sleep(0.01)
job.result(60)
"""


@pytest.fixture
def make_oracle(monkeypatch):
    """Only in name, since the tests have no such server."""
    monkeypatch.setattr(registry, "declarations", list)
    sql._render_sql.cache_clear()

    def make(alias):
        monkeypatch.setattr(connections[alias], "vendor", "oracle")
        # MySQL's own would ask the server for its name.
        monkeypatch.setitem(vars(connections[alias]), "display_name", "Oracle")

    return make


def messages():
    return checks.run_checks(tags=["delayq"])


@pytest.mark.parametrize(
    ("alias", "keys"),
    [
        ("default", {"AUDIT": "off"}),
        ("default", {"OUTBOX": False}),
        ("mysql", {"OUTBOX": ["mysql"]}),
    ],
)
def test_an_unsupported_engine_is_an_error_that_lists_the_others(
    make_oracle, configure, alias, keys
):
    make_oracle(alias)
    configure(**keys)

    [error] = messages()

    assert (error.level, error.id) == (checks.ERROR, "delayq.E007")
    assert f"{alias!r} is Oracle" in error.msg
    assert SUPPORTED in error.msg


def test_a_wrapper_of_a_supported_engine_passes(monkeypatch, records_on_postgres):
    engine = "django.contrib.gis.db.backends.postgis"
    monkeypatch.setitem(connections["postgres"].settings_dict, "ENGINE", engine)

    assert messages() == []


@pytest.mark.postgres
@pytest.mark.django_db(transaction=True)
def test_an_unsupported_database_on_the_side_is_refused_only_when_it_is_used(make_oracle):
    make_oracle("postgres")
    assert messages() == []

    with pytest.raises(ConfigurationError, match=SUPPORTED), transaction.atomic("postgres"):
        echo.using(database="postgres").enqueue(1)


@pytest.mark.slow
def test_stock_sqlite_gets_the_line_that_keeps_a_view_from_being_locked_out(tmp_path, redis):
    stock = {"ENGINE": "django.db.backends.sqlite3", "NAME": "real.db"}
    developer = Developer(tmp_path / "project", stock, redis)
    hint = developer.evaluate("from django.core import checks; print(checks.run_checks()[0].hint)")
    with (developer.folder / "settings.py").open("a") as settings:
        print(hint.partition(": ")[2], file=settings)
    developer.run("django", "check", "--fail-level=WARNING")
    developer.run("django", "migrate")

    with developer.worker():
        developer.evaluate(VIEW)
