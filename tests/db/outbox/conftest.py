from contextlib import contextmanager

import pytest
from django.db import connections

from tests.project.routers import RecordsOn


@pytest.fixture
def only_database(each_database, configure, settings):
    """It has the one outbox, and the records."""
    router = RecordsOn()
    router.alias, settings.DATABASE_ROUTERS = each_database, [router]
    configure(OUTBOX=[each_database])
    return each_database


@pytest.fixture
def other_postgres():
    """Meanwhile, this thread uses a second connection."""
    other = connections.create_connection("postgres")

    @contextmanager
    def using():
        own, connections["postgres"] = connections["postgres"], other
        try:
            yield other
        finally:
            connections["postgres"] = own

    yield using
    other.close()
