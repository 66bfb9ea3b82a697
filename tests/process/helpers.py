from django_delayq.models import JobRecord
from tests.project.tasks import echo
from tests.support.waiting import wait_for


def wait_for_state(job, state, timeout=30):
    wait_for(lambda: job.state == state, timeout, lambda: f"{job.info()} is not {state}")


def wait_for_entries(journal, what, count):
    wait_for(lambda: len(journal.entries(what)) >= count, 30, lambda: str(journal.entries()[-5:]))
    return journal.entries(what)


def wait_for_record(job, state):
    return wait_for(lambda: JobRecord.objects.filter(pk=job.id, state=state).first(), 30)


def wait_until_serving():
    assert echo.enqueue("ping").result(30) == "ping"


def history(record):
    return [(event.kind, event.attempt) for event in record.events.all()]
