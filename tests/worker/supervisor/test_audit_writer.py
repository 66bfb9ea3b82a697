"""How the audit writer paces its turns. The clock stands still, and pauses are only noted."""

from types import SimpleNamespace

import pytest

from django_delayq.broker import EventStream, get_server
from django_delayq.db.audit import consumer
from django_delayq.models import JobRecord
from django_delayq.worker.runtime.config import WorkerConfig
from django_delayq.worker.supervisor import audit_writer
from tests.project.tasks import echo


@pytest.fixture
def now(monkeypatch):
    now = SimpleNamespace(seconds=1000.0, monotonic=lambda: now.seconds)
    monkeypatch.setattr(audit_writer, "time", now)
    return now


@pytest.fixture
def pauses():
    return []


@pytest.fixture
def writer(now, pauses, monkeypatch):
    config = WorkerConfig(("default", "mail"), 1, 1, 1, grace=1, burst=False, verbosity=0)
    writer = audit_writer.AuditWriter(config, get_server())
    monkeypatch.setattr(writer.closed, "wait", pauses.append)
    monkeypatch.setattr(writer, "wake", lambda: None)
    yield writer
    writer.clean_up()


def test_under_steady_load_each_small_batch_is_followed_by_a_pause(writer, pauses):
    for count in range(1, 4):
        echo.enqueue()
        assert writer.run_once() == 0
        assert JobRecord.objects.count() == count

    assert pauses == pytest.approx([0.1] * 3)


def test_a_long_turn_is_followed_by_no_pause(writer, pauses, now, monkeypatch):
    def take_long(stream, seconds):
        now.seconds += seconds

    monkeypatch.setattr(audit_writer, "store_for_a_turn", take_long)

    assert (writer.run_once(), pauses) == (0, [0])


def test_a_queue_that_another_writer_stores_holds_up_no_other(writer, pauses, now):
    taken, other = echo.enqueue(), EventStream(get_server(), "default")
    consumer._next_batch(other)
    writer.run_once()
    other.release()
    free = echo.using(queue="mail").enqueue()
    writer.wake_queue("mail")

    writer.run_once()
    assert [record.pk for record in JobRecord.objects.all()] == [free.id]
    assert pauses == pytest.approx([0.1] * 2)

    now.seconds += 0.5
    writer.run_once()
    assert JobRecord.objects.filter(pk=taken.id).exists()
