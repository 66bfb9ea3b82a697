"""SQLite will not wait for its lock for a connection that is inside an `.iterator()`."""

import sqlite3
import threading
from contextlib import closing

import pytest
from django.db import connection, connections

from tests.db.helpers import hour, rows, timers, with_databases
from tests.project.models import Effect
from tests.project.tasks import echo

pytestmark = with_databases


@pytest.fixture(params=["WAL", "DELETE"])
def journal_mode(request, monkeypatch, tmp_path):
    """On a copy of the database, since other connections keep a file from leaving WAL."""
    Effect.objects.bulk_create(Effect() for _ in range(5))
    path = str(tmp_path / "copy.sqlite3")
    with closing(sqlite3.connect(path)) as copy:
        connection.connection.backup(copy)
        copy.execute(f"PRAGMA journal_mode={request.param}")
    with monkeypatch.context() as patch:
        connections.close_all()
        patch.setitem(connection.settings_dict, "NAME", path)
        patch.setitem(connection.settings_dict, "OPTIONS", {})
        yield request.param
        connections.close_all()


def test_a_call_there_waits_for_a_workers_write_and_gets_its_row(journal_mode, caplog):
    echo.using(key=1, at=hour(1)).enqueue()
    worker = sqlite3.connect(connection.settings_dict["NAME"], check_same_thread=False)
    reading = Effect.objects.iterator(chunk_size=1)
    next(reading)
    worker.execute(f"DELETE FROM {Effect._meta.db_table}")
    # Without WAL it cannot commit beside a reader, and gives up.
    end = threading.Timer(0.1, worker.commit if journal_mode == "WAL" else worker.rollback)
    end.start()

    job = echo.using(at=hour(2)).enqueue()
    outcome = echo.by_key(1).cancel()

    end.join(), worker.close(), reading.close()
    assert (outcome, timers(), rows(), caplog.text) == ("applied", {job.id: hour(2)}, 3, "")
