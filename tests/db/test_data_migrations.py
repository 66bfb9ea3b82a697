import re

import pytest
from django.db import connections

pytestmark = pytest.mark.django_db(transaction=True)

MIGRATION = """
from django.db import migrations
from tests.project.tasks import echo

class Migration(migrations.Migration):
    atomic = {atomic}
    dependencies = {dependencies}
    operations = [migrations.RunPython(lambda apps, editor: echo.enqueue("seeded"))]
"""


@pytest.fixture
def migrate(manage, package, redis_server):
    """Migrates a new database, with a data migration that enqueues a job."""
    (package / "migrations").mkdir()
    (package / "migrations" / "__init__.py").touch()

    def migrate(dependencies, atomic=True):
        source = MIGRATION.format(atomic=atomic, dependencies=dependencies)
        (package / "migrations" / "0001_seed.py").write_text(source)
        database = {**connections["default"].settings_dict, "NAME": package / "new.sqlite3"}
        return manage(
            "migrate",
            environment={"PYTHONPATH": str(package.parent), "PYTHONDONTWRITEBYTECODE": "1"},
            DATABASES={"default": database},
            INSTALLED_APPS=["bakery", "django_delayq"],
            ROOT_URLCONF=None,
        )

    return migrate


@pytest.mark.parametrize("dependencies", [[], [("django_delayq", "0001_initial")]])
def test_a_migration_that_enqueues_too_early_is_told_the_dependency_that_mends_it(
    migrate, dependencies
):
    early = migrate(dependencies)

    assert early.wait() == 1
    hint = r"Add (\(.*\)) to the dependencies of the migration bakery.0001_seed"
    [dependency] = re.findall(hint, early.output)
    assert "Has `manage.py migrate` been run?" not in early.output
    assert migrate(f"[{dependency}]").wait() == 0


def test_a_migration_that_is_not_atomic_is_told_too(migrate):
    early = migrate([], atomic=False)

    assert early.wait() == 0
    assert "to the dependencies of the migration bakery.0001_seed." in early.output
