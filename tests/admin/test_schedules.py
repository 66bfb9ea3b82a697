from datetime import UTC, datetime

import pytest
from django.contrib.admin.models import LogEntry

from django_delayq import get_queue
from tests.admin.browser import SCHEDULES, job_url
from tests.admin.scenery import tick_once
from tests.support.claiming import HandWorker, declare_task


def test_a_schedule_shows_its_last_and_its_next_run(operator, nightly, clock):
    clock.advance(datetime(2050, 1, 1, 12, tzinfo=UTC).timestamp() - clock.millis / 1000)
    declare_task("sweep", every=90)

    text = operator.open(SCHEDULES).text
    assert (
        "nightly default 30 2 * * * Asia/Shanghai Not yet in 6 h 30 min 2050-01-01 18:30:00" in text
    )
    assert "sweep default every 90 s" in text

    tick_once(nightly)
    [job] = HandWorker().run_all()
    page = operator.open(SCHEDULES)
    assert "Succeeded 18 h ago 2049-12-31 18:30:00 in 6 h 30 min" in page.text
    assert page.follow("Succeeded").url == job_url(job.id)


@pytest.mark.usefixtures("in_each_request_mode")
def test_run_now_makes_one_job_however_often_its_form_is_sent(operator, nightly):
    question = operator.open(SCHEDULES).press("Run now")
    assert get_queue().stats().ready == 0

    page = question.press("Yes, run it now")
    [job] = HandWorker().run_all()
    assert page.url == job_url(job.id)
    assert job.task == "nightly"

    assert "had already been started" in question.press("Yes, run it now").text
    assert get_queue().stats().ready == 0
    operator.open(SCHEDULES).press("Run now").press("Yes, run it now")
    assert get_queue().stats().ready == 1


def test_run_now_starts_nothing_but_a_schedule_that_the_page_offered(operator, nightly):
    question = operator.open(SCHEDULES).press("Run now")

    assert "out of date" in question.press("Yes, run it now", ticket="nightly").text
    declare_task("nightly")
    assert question.press("Yes, run it now").status == 404
    assert get_queue().stats().ready == 0


def test_a_run_that_has_left_no_trace_is_not_started_or_logged_again(
    operator, configure, scratch_registry
):
    configure(AUDIT="off")
    declare_task("nightly", cron="30 2 * * *", keep_result=0)
    question = operator.open(SCHEDULES).press("Run now")
    question.press("Yes, run it now")
    assert len(HandWorker().run_all()) == 1

    assert "had already been started" in question.press("Yes, run it now").text
    assert (get_queue().stats().ready, LogEntry.objects.count()) == (0, 1)
