from datetime import timedelta

import pytest
from django.core.exceptions import ObjectDoesNotExist
from django.utils import timezone

from django_delayq import JobTimeout
from django_delayq.models import JobRecord
from tests.admin.browser import DEAD_LETTERS, Browser, job_url
from tests.backend.conftest import JOBS, TASKS
from tests.backend.framework import Status
from tests.manual import pages
from tests.support.claiming import store_events
from tests.support.waiting import wait_for


@pytest.mark.django_db(transaction=True)
def test_runqueue_runs_djangos_tasks(jobs, redis_server, configure, manage, journal):
    configure(IMPORTS=[JOBS])
    soon = timezone.now() + timedelta(seconds=0.5)
    results = {
        "deferred": jobs.add.using(run_after=soon).enqueue(1, 2),
        "other queue": jobs.add.using(queue_name="reports").enqueue(4),
        "async": jobs.introspect.enqueue(1, two=2),
        "retried": jobs.flaky.enqueue(3),
        "other backend": jobs.local.using(backend="patient").enqueue("here"),
        "hung": jobs.hang.using(backend="hasty").enqueue(),
        "exited": jobs.leave.enqueue(),
        "secret": jobs.charge.enqueue(17, "hunter2"),
    }

    worker = manage("runqueue", TASKS=TASKS)
    wait_for(lambda: len(journal.entries("finished")) >= len(results), 60)
    assert worker.stop() == 0

    for result in results.values():
        result.refresh()
    told = [(entry["result"], entry["status"]) for entry in journal.entries("finished")]
    assert sorted(told) == sorted((result.id, result.status) for result in results.values())
    assert results["deferred"].return_value == 3
    assert results["deferred"].started_at >= soon
    assert results["other queue"].return_value == 4
    assert results["async"].return_value == {
        "ids": [results["async"].id] * 2,
        "attempt": 1,
        "status": "RUNNING",
        "call": [[1], {"two": 2}],
        "errors": [],
        "workers": results["async"].worker_ids,
    }
    assert len(results["retried"].return_value["errors"]) == 2
    assert results["other backend"].return_value == "here"
    assert [error.exception_class for error in results["hung"].errors] == [JobTimeout]
    assert [error.exception_class for error in results["exited"].errors] == [SystemExit]
    assert results["secret"].status == Status.FAILED
    assert "order 17: ***" in worker.output
    assert "hunter2" not in worker.output
    assert JobRecord.objects.count() == len(results)


@pytest.mark.django_db(transaction=True)
def test_the_admin_shows_a_dead_letter_and_replays_it(jobs, worker, admin_user):
    result, operator = jobs.charge.enqueue(17, "hunter2", iban="DE89"), Browser(admin_user)
    worker.run()
    store_events()

    page = operator.open(job_url(result.id))
    operator.open(DEAD_LETTERS).press("Replay").press("Yes, replay")

    assert "tests.backend.jobs.charge" in page.text
    assert "order=17 password=*** iban=***" in " ".join(page.text.split())
    assert jobs.charge.get_result(result.id).status == Status.READY


def wagtail_settings():
    [block] = pages.blocks(pages.section(pages.DOCS / "how-to/django-tasks.md", "With Wagtail"))
    exec(block.text, settings := {"INSTALLED_APPS": []})
    return settings["TASKS"]["default"]["OPTIONS"]


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    ("has_settings", "states"), [(False, ["dead", "succeeded"]), (True, ["succeeded"] * 2)]
)
def test_the_settings_for_wagtail_outlast_a_race_for_one_row(
    jobs, redis_server, configure, manage, has_settings, states
):
    configure(IMPORTS=[JOBS])
    options = {"retry": wagtail_settings()["retry"]} if has_settings else {}
    jobs.index_page.enqueue(7)
    jobs.index_page.enqueue(7)
    ended = JobRecord.objects.filter(state__in=["dead", "succeeded"]).order_by("state")

    default = {**TASKS["default"], "OPTIONS": options}
    worker = manage("runqueue", "--processes", "1", TASKS={**TASKS, "default": default})
    wait_for(lambda: ended.count() == 2, 60)
    assert worker.stop() == 0

    assert [record.state for record in ended] == states
    assert "IntegrityError" in worker.output


def test_the_settings_for_wagtail_drop_the_job_of_a_deleted_page(jobs, change_alias, delayq):
    change_alias("default", OPTIONS=wagtail_settings())
    delayq.only_schedules()
    delayq.allow_failures(ObjectDoesNotExist)
    jobs.load_page.enqueue(7)

    assert [job.state for job in delayq.run()] == ["discarded"]
