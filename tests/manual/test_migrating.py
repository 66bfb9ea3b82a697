"""The migration guide's examples do what it says, with as many attempts as Celery makes."""

import functools
import re
from collections import Counter
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest import mock

import pytest
from django.db import transaction
from django.urls import path
from django.urls.resolvers import RegexPattern, URLResolver
from django.utils import timezone

import django_delayq
from django_delayq import JobFailed, delayed_task
from django_delayq.testing._pytest_plugin import delayq  # noqa: F401 - not the installed copy
from tests.manual import pages

GUIDE = pages.DOCS / "how-to" / "migrating.md"
PUBLIC_NAMES = {name: getattr(django_delayq, name) for name in django_delayq.__all__}


class Throttled(Exception):
    pass


def eager_settings():
    (block,) = pages.blocks(pages.section(GUIDE, "2. Eager mode in tests"))
    exec(block.text, names := {})
    return names["DELAYQ"]


@pytest.fixture(params=["helpers", "eager"])
def simulation(request, settings, scratch_registry):
    if request.param == "eager":
        settings.DELAYQ = eager_settings()
    # Most projects have such a task, for which a worker uses the database even in eager mode.
    delayed_task(lambda: None, name="atomic", atomic=True)
    simulation = request.getfixturevalue("delayq")
    simulation.only_schedules()
    simulation.allow_failures()
    return simulation


@pytest.fixture
def shop(simulation):
    """The guide's tasks, in a project whose `send()` raises what `errors` has for an export."""
    began = timezone.now()
    shop = SimpleNamespace(errors={}, sent_at=[], given_up=[], notices=[])

    def send(export_id):
        shop.sent_at.append((timezone.now() - began).total_seconds())
        if export_id in shop.errors:
            raise shop.errors[export_id]
        return export_id

    def give_up(export_id, reason=None):
        shop.given_up.append((export_id, reason))

    @delayed_task(name="notify")
    def notify(text):
        shop.notices.append(text)

    names = PUBLIC_NAMES | {"__name__": "guide", "transaction": transaction, "Throttled": Throttled}
    names |= {"send": send, "give_up": give_up, "notify": notify}
    for title in ("3. Tasks", "4. Calls"):
        for block in pages.blocks(pages.section(GUIDE, title)):
            exec(block.text, names)
    vars(shop).update(names)
    return shop


def counterpart(celery):
    """The first piece of code that a table gives for this one of Celery's."""
    (code,) = re.findall(rf"^\| `{re.escape(celery)}` \| \[?`([^`]+)`", GUIDE.read_text(), re.M)
    return code


def options(code):
    return eval(f"dict({code})", dict(PUBLIC_NAMES))


def test_the_eager_settings_run_a_task_and_hide_its_error(settings, scratch_registry):
    settings.DELAYQ = eager_settings()

    @delayed_task(name="broken", retry=0)
    def broken():
        raise OSError

    assert broken.delay().state == "dead"


def test_a_retry_with_a_countdown_makes_four_attempts(simulation, shop):
    shop.errors[7] = Throttled()
    job = shop.upload.delay(7)

    simulation.advance(days=1)

    assert shop.sent_at == [0, 30, 60, 90]
    assert job.state == "dead"
    assert job.info().error.type.endswith("Throttled")


def test_a_task_that_retries_by_hand_retries_no_other_error(simulation, shop):
    shop.errors[7] = KeyError()
    job = shop.upload.delay(7)

    simulation.advance(days=1)

    assert (job.state, job.attempts) == ("dead", 1)


def test_a_task_can_give_up_by_itself_in_its_last_attempt(simulation, shop):
    shop.errors[7] = Throttled()
    job = shop.upload_or_give_up.delay(7)

    simulation.advance(days=1)

    assert shop.sent_at == [0, 1, 1 + 4, 1 + 4 + 16]
    assert (job.state, shop.given_up) == ("succeeded", [(7, None)])


def test_that_task_survives_the_plain_call_that_replaces_apply(shop):
    shop.errors[7] = Throttled()

    shop.upload_or_give_up(7)

    assert shop.given_up == [(7, None)]


@pytest.mark.parametrize(
    ("celery", "times"),
    [
        ("autoretry_for=(OSError,)", [0, 180, 360, 540]),
        ("autoretry_for=(OSError,), max_retries=5, retry_backoff=10", [0, 10, 30, 70, 150, 310]),
    ],
)
def test_automatic_retries_keep_their_count_and_their_waits(simulation, shop, celery, times):
    task = delayed_task(shop.send, name="automatic", **options(counterpart(celery)))
    shop.errors = {7: OSError(), 8: KeyError()}

    listed = task.delay(7)
    simulation.advance(days=1)
    assert (listed.state, shop.sent_at) == ("dead", times)

    other = task.delay(8)
    simulation.advance(days=1)
    assert (other.state, other.attempts) == ("dead", 1)


def test_the_options_of_a_base_class_can_be_shared_and_added_to(simulation, shop):
    (line,) = re.findall(r"`(shop_task = [^`]+)`", GUIDE.read_text())
    exec(line, names := PUBLIC_NAMES | {"functools": functools})
    shop.errors[7] = OSError()

    job = names["shop_task"](name="shared")(shop.send).delay(7)
    simulation.advance(days=1)

    assert (job.info().task, job.state, job.attempts) == ("shared", "dead", 1)


def test_the_failure_callback_sees_the_arguments_and_the_error(simulation, shop):
    shop.errors[7] = OSError("The disk is full.")
    job = shop.export.delay(7)
    shop.export.delay(8)

    simulation.advance(days=1)

    assert shop.given_up == [(7, "The disk is full.")]
    with pytest.raises(JobFailed) as failure:
        job.result()
    assert failure.value.error.type == "OSError"


def test_a_chord_collects_its_results_and_calls_no_errback(simulation, shop):
    total = shop.start([1, 2, 4])

    simulation.run()

    assert (total.result(), shop.notices) == (7, ["over"])


def test_after_a_failure_the_errback_runs_and_the_chord_waits_for_a_replay(simulation, shop):
    shop.errors[2] = OSError()
    total = shop.start([1, 2, 4])

    simulation.run()
    assert (total.state, Counter(shop.notices)) == ("waiting", {"failed": 1, "over": 1})

    shop.errors.clear()
    django_delayq.get_queue().replay()
    simulation.run()
    assert total.result() == 7


def test_discarding_the_dead_letter_cancels_the_chord(simulation, shop):
    shop.errors[2] = OSError()
    total = shop.start([1, 2, 4])
    simulation.run()

    django_delayq.get_queue().discard()
    simulation.run()

    assert total.state == "cancelled"


def test_an_expected_error_calls_no_failure_callback(simulation, shop):
    throws = eval(f"dict({counterpart('throws=(E,)')})", {"E": Throttled})
    task = delayed_task(shop.send, name="throws", on_dead=shop.mark_failed, **throws)
    shop.errors[7] = Throttled()

    job = task.delay(7)
    simulation.advance(days=1)

    assert (job.state, job.attempts, shop.given_up) == ("discarded", 1, [])


def test_an_id_fits_the_url_pattern_and_the_column_that_the_guide_gives(shop):
    job = shop.export.delay(7)
    routes = [path(f"<{kind}:id>", print, name=kind) for kind in ("uuid", "slug", "str")]

    assert URLResolver(RegexPattern(""), routes).resolve(job.id).url_name == "str"
    assert len(job.id) <= 64


@pytest.mark.parametrize("name", ["delay", "apply_async"])
def test_a_mock_of_celerys_call_stops_that_call_only(simulation, shop, name):
    with mock.patch.object(shop.export, name) as mocked:
        getattr(shop.export, name)([7])
        job = shop.export.enqueue(8)
    simulation.run()

    mocked.assert_called_once_with([7])
    assert (job.result(), len(shop.sent_at)) == (8, 1)


def test_the_first_monday_of_a_month_stays_one_tick(simulation):
    cron = counterpart('crontab(0, 0, day_of_month="1-7", day_of_week="mon")')
    days = []

    @delayed_task(name="monthly", timezone="UTC", **options(cron))
    def monthly():
        days.append(timezone.now().day)

    simulation.start_at(datetime(2030, 5, 1, tzinfo=UTC))
    simulation.only_schedules(monthly)
    simulation.advance(days=31)

    assert days == [6]
