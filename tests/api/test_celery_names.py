"""What a project that comes from Celery writes."""

import copy
from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.utils import timezone

from django_delayq import delayed_task, get_queue
from django_delayq.testing._pytest_plugin import delayq  # noqa: F401 - not the installed copy
from tests.project.tasks import echo

pytestmark = pytest.mark.django_db


@pytest.fixture
def clock(delayq):  # noqa: F811
    delayq.only_schedules()
    return delayq


def after(seconds):
    return timezone.now() + timedelta(seconds=seconds)


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"expires": 100},
        lambda: {"expires": after(100)},
        lambda: {"expires": 40, "countdown": 60},
        lambda: {"expires": 100, "countdown": -60},
        lambda: {"expires": timedelta(seconds=40), "eta": after(60)},
        lambda: {"expires": 100, "eta": after(-600)},
        lambda: {"expires": after(100).isoformat(), "eta": after(60).isoformat()},
    ],
)
@pytest.mark.parametrize(("wait", "state"), [(99, "succeeded"), (101, "expired")])
def test_expires_counts_from_the_due_time_as_in_using(clock, options, wait, state):
    get_queue().pause()
    job = echo.apply_async((1,), **options())
    clock.advance(wait)
    get_queue().resume()
    clock.run()

    assert job.state == state


def test_a_higher_priority_runs_first_and_none_keeps_the_tasks_own(clock):
    low = echo.apply_async(priority=0)
    high = async_to_sync(echo.aapply_async)(priority=9, expires=None)
    own = echo.using(priority=5).apply_async(priority=None, queue=None)

    assert [job.id for job in clock.run()] == [high.id, own.id, low.id]


@pytest.mark.parametrize(
    ("option", "ours"),
    [
        ("link", "using(after=job)"),
        ("link_error", "on_dead="),
        ("task_id", "using(key="),
        ("soft_time_limit", "timeout="),
        ("retry", "using(retry="),
        ("key", "using(key="),
        ("count_down", "Did you mean 'countdown'"),
    ],
)
def test_another_option_of_apply_async_is_an_error_that_names_ours(option, ours):
    for call in (echo.apply_async, async_to_sync(echo.aapply_async)):
        with pytest.raises(TypeError, match=f"{echo.name}: .*'{option}'") as caught:
            call(**{option: 1})

        assert ours in str(caught.value)


@pytest.mark.parametrize(
    ("option", "ours"),
    [
        ("bind", "current_job()"),
        ("base", "on_dead="),
        ("max_retries", "retry=3"),
        ("autoretry_for", "Retry(3, on="),
        ("throws", "expected="),
        ("acks_late", "Remove it"),
    ],
)
def test_an_option_of_celerys_decorator_is_an_error_that_names_ours(option, ours):
    with pytest.raises(TypeError, match=f"'{option}'. It is Celery's") as caught:
        delayed_task(lambda: None, **{option: 1})

    assert ours in str(caught.value)


@pytest.mark.parametrize(
    ("name", "ours"),
    [("si", "after="), ("apply", "Call the task"), ("retry", "RetryAfter"), ("other", "'other'")],
)
def test_an_attribute_of_celerys_tasks_is_missing_and_names_ours(name, ours):
    with pytest.raises(AttributeError, match=ours):
        getattr(copy.copy(echo), name)
