"""A project's tests run beside its developer's worker and timer, on the same Redis."""

import psycopg
import pytest

from tests.isolation.developer import Developer

pytestmark = pytest.mark.slow

WITHOUT_WORKER = [
    f"bakery.cases.{name}" for name in ("WithoutDatabase", "InTransaction", "Committing")
]
DJANGO = ("django", "test", "--noinput")
PYTEST = ("pytest", "bakery/cases.py", "-p", "no:cacheprovider")


def sqlite(**more):
    options = {"transaction_mode": "IMMEDIATE"}
    return {"ENGINE": "django.db.backends.sqlite3", "NAME": "real.db", "OPTIONS": options, **more}


@pytest.fixture
def postgres(postgres_server):
    """A real database that is merely named like a test's."""
    settings = postgres_server.settings("test_kitchen")
    address = {"host": settings["HOST"], "port": settings["PORT"], "user": settings["USER"]}
    with psycopg.connect(**address, autocommit=True) as connection:
        connection.execute("CREATE DATABASE test_kitchen")
        yield settings
        connection.execute("DROP DATABASE test_kitchen WITH (FORCE)")


@pytest.mark.parametrize(
    ("database", "command"),
    [
        pytest.param(
            None, (*DJANGO, "bakery.cases"), id="django-postgres", marks=pytest.mark.postgres
        ),
        pytest.param(sqlite(), (*DJANGO, "--parallel=2", *WITHOUT_WORKER), id="parallel-memory"),
        pytest.param(sqlite(TEST={"NAME": "scratch.db"}), (*PYTEST, "-n2"), id="xdist-file"),
    ],
)
def test_nothing_crosses_over_and_nothing_is_left(request, tmp_path, redis, database, command):
    database = database or request.getfixturevalue("postgres")
    developer = Developer(tmp_path / "project", database, redis)
    developer.run("django", "migrate")
    timer = developer.evaluate("print(bake.using(key='real', delay=3600).enqueue().id)")

    with developer.worker():
        developer.run(*command, BAKERY_SEEDS="1")
        assert redis.client.keys("*:test-*") == []
        developer.evaluate(f"job = get_job({timer!r}); job.reschedule(delay=0); job.result(60)")

    baked = (developer.folder / "baked.txt").read_text().splitlines()
    assert baked.count(database["NAME"]) == 1
