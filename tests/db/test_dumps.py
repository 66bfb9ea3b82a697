import json

import pytest
from django.apps import apps
from django.core.management import call_command
from django.db import transaction
from django.utils import timezone

from django_delayq import Retry
from django_delayq.models import CompletionMarker, JobEvent, JobRecord, OutboxRow, Schedule
from tests.project.tasks import echo

pytestmark = pytest.mark.django_db

TEXTS = [
    "\x1b[31mred\x1b[0m",
    " a\r\nb\n",
    "\n\n",
    "\x0b\x1f\x7f\x85",
    "\uffff",
    "␛001b ␛",
    "<&>]]>",
]


def store(text):
    now = timezone.now().replace(microsecond=0)  # Django drops microseconds from JSON.
    error = dict.fromkeys(["error", "traceback"], text)
    own = dict.fromkeys(["task", "key", "about", "payload", "result", "error_type", "extras"], text)
    record = JobRecord.objects.create(
        job_id="default.a", version=1, enqueued_at=now, due_at=now, **own, **error
    )
    JobEvent.objects.create(record=record, version=1, at=now, due_at=now, user=text, **error)
    CompletionMarker.objects.create(job_id="default.a", outcome=text, created_at=now)
    echo.using(key=1, every=1.5, group="é", until=now, retry=Retry(2)).repeat(text)
    echo.using(key=2, cron="0 8 * * mon#1", timezone="Asia/Tokyo").repeat().pause()
    Schedule._base_manager.filter(key=2).update(key=text, about=text)


def tables():
    return [
        model for model in apps.get_app_config("django_delayq").get_models() if model._meta.managed
    ]


@pytest.mark.parametrize("extension", ["xml", "json", "jsonl"])
@pytest.mark.parametrize("text", TEXTS, ids=ascii)
def test_a_dump_loads_exactly_as_it_was(tmp_path, redis_server, extension, text):
    store(text)
    with transaction.atomic():
        echo.enqueue(text)
    assert OutboxRow.objects.exists()
    before = [list(model.objects.values()) for model in tables()]
    file = str(tmp_path / f"dump.{extension}")

    call_command("dumpdata", "django_delayq", format=extension, indent=2, output=file, verbosity=0)
    for model in tables():
        model.objects.all().delete()
    call_command("loaddata", file, verbosity=0)

    assert [list(model.objects.values()) for model in tables()] == before


def test_only_xml_sees_the_escapes(capsys, redis_server):
    store(text := "\x1b ␛001b\n")

    call_command("dumpdata", "django_delayq.JobRecord")

    assert json.loads(capsys.readouterr().out)[0]["fields"]["error"] == text
    assert JobRecord.objects.get(key=text).error == text
