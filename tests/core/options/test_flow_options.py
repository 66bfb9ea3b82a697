"""Bad limits, schedules and prerequisites fail where they are written, and say why."""

from datetime import UTC, datetime

import pytest
from django.contrib.auth.models import Group

from django_delayq import InvalidOption, Job, JobNotFound, SerializationError
from django_delayq.core.ids import new_token
from django_delayq.core.rate import Rate
from tests.project.tasks import echo
from tests.support.claiming import declare_task

pytestmark = pytest.mark.usefixtures("scratch_registry")


@pytest.mark.parametrize(
    ("text", "rate"),
    [("10/s", (10, 1)), ("100/m", (100, 60)), ("5/10s", (5, 10)), ("50/2d", (50, 172_800))],
)
def test_a_rate_is_a_count_and_a_period(text, rate):
    assert Rate.parse(text) == rate


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[
            ({"rate_limit": value}, 'must be like "10/s"')
            for value in (10, "10", "0/s", "1/0s", "-1/s", "")
        ],
        ({"rate_limit": "2000000/d"}, "at most 1,000,000"),
        *[({"concurrency": value}, "an int from 1") for value in (0, -1, True, 1.0, "2")],
        *[({"ordered": value}, "True or False") for value in (1, "tenant", None)],
        ({"ordered": True, "concurrency": 2}, "one at a time"),
        ({"cron": "0 0 31 2 *"}, "bad day-of-month"),
        ({"cron": "0 0 30,31 feb *"}, "bad day-of-month"),
        ({"cron": "0 0 */31 2 mon#5"}, "never fire"),
        ({"cron": "60 * * * *"}, "bad minute"),
        ({"cron": "* * * *"}, "five fields"),
        ({"cron": "* * * * * *"}, "five fields"),
        ({"cron": 5}, "five fields"),
        ({"cron": "@dayly"}, "Did you mean '@daily'"),
        ({"cron": "@daily", "every": 5}, "both given"),
        ({"every": 0}, "more than 0"),
        ({"every": 0.001}, "at least 0.01"),
        ({"every": "often"}, "a timedelta, a number"),
        ({"cron": "@daily", "timezone": "Europe/Berln"}, "such as 'Europe/Berlin'"),
        ({"cron": "@daily", "timezone": "../x"}, "is not known"),
        ({"cron": "@daily", "catch_up": -1}, "from 0 to 100"),
        ({"cron": "@daily", "overlap": "no"}, "True or False"),
        ({"timezone": "UTC"}, "belongs to a schedule"),
        ({"overlap": False}, "belongs to a schedule"),
        ({"expires": 0}, "more than 0"),
        ({"expires": datetime(2050, 1, 1, tzinfo=UTC)}, "Pass a moment to using"),
    ],
    ids=str,
)
def test_a_bad_option_of_a_task_is_an_error_at_its_declaration(options, message):
    with pytest.raises(InvalidOption, match=message):
        declare_task(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"expires": -1}, "more than 0"),
        ({"expires": datetime(2050, 1, 1)}, "naive datetime"),
        ({"max_wait": 0}, "more than 0"),
        ({"after": 7}, "jobs or their ids"),
        ({"after": [None]}, "jobs or their ids"),
        ({"after": [echo]}, "what enqueue.. returned"),
        ({"after": Group(pk=7)}, "jobs or their ids"),
    ],
    ids=str,
)
def test_a_bad_option_of_a_job_is_an_error_at_using(options, message):
    with pytest.raises(InvalidOption, match=f"echo: .*{message}"):
        echo.using(**options)


@pytest.mark.parametrize("group", [None, "", "a\nb", 1.5])
def test_a_group_is_text_like_a_key(group):
    with pytest.raises(InvalidOption, match=": group "):
        declare_task(concurrency=1).using(group=group)


@pytest.mark.parametrize("limit", [{"rate_limit": "1/s"}, {"concurrency": 2}])
def test_a_limited_task_cannot_be_sent_to_another_queue(limit):
    task = declare_task(**limit)

    assert task.using(queue="default").queue == "default"
    with pytest.raises(InvalidOption, match="counted in the queue 'default'"):
        task.apply_async(queue="mail")


def test_a_maximum_wait_needs_a_key():
    with pytest.raises(InvalidOption, match=r"max_wait .* no key"):
        echo.using(max_wait=60).enqueue()


def test_text_that_is_no_id_cannot_be_a_prerequisite():
    with pytest.raises(JobNotFound, match="echo: after names '4711', which is not the `id`"):
        echo.using(after=["4711"])


def test_prerequisites_are_read_once_and_counted_once():
    job = Job("default", new_token())

    assert echo.using(after=iter([job, job.id]))._options.after == (job.id,)


def test_more_prerequisites_than_a_payload_holds_are_refused(configure):
    configure(MAX_PAYLOAD=1000)

    with pytest.raises(SerializationError, match="MAX_PAYLOAD"):
        echo.using(after=[Job("default", new_token()) for _ in range(50)]).enqueue()
