import pytest

from django_delayq import delayed_task
from tests.worker.helpers import history, wait_for_record, wait_for_result

pytestmark = pytest.mark.usefixtures("scratch_registry")


def stand_in(name, **options):
    return delayed_task(name=name, retry=0, **options)(lambda *args: None)


def test_a_new_worker_runs_what_an_old_one_deferred_and_what_has_an_earlier_name(manage, settings):
    new = stand_in("brand_new").enqueue()
    old_worker = manage("runqueue")
    old_worker.wait_for_output("was deferred")
    assert old_worker.stop() == 0
    renamed = stand_in("mail_receipt").enqueue(1)
    moved = stand_in("post_receipt", queue="legacy").enqueue(2)

    manage("runqueue", DELAYQ={**settings.DELAYQ, "IMPORTS": ["tests.project.next_release"]})

    results = [wait_for_result(job) for job in (new, renamed, moved)]
    assert results == ["new", "receipt 1", "receipt 2"]
    record = wait_for_record(new, "succeeded")
    assert record.attempts == 1
    assert {kind for kind, _ in history(record)} == {"enqueued", "started", "deferred", "succeeded"}
