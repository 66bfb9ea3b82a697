"""Advice gives the step to a user who can take it, and tells any other user whom to ask."""

from types import SimpleNamespace

import pytest
from django.contrib.auth.models import Permission

from django_delayq.admin.access import Access
from django_delayq.admin.advice import advise
from tests.admin.browser import DEAD_LETTERS, SCHEDULES, WORKERS, Browser
from tests.project.tasks import echo
from tests.support.claiming import dead_letter

SUPPORT = Access(view=True)


def test_a_user_with_the_permission_gets_a_link():
    advice = advise(Access(view=True, discard=True), "discard it", needs="discard", url="/?a&b")

    assert advice == '<a href="/?a&amp;b">Discard it</a>.'


def test_a_user_without_it_is_told_whom_to_ask_and_for_what():
    advice = advise(SUPPORT, "discard it", needs="discard", url="/dead/")

    assert advice == "Ask someone who may cancel and discard jobs to discard it."


def test_a_command_is_kept_for_passing_on_and_names_stay_text():
    assert advise(SUPPORT, "start <b>", "run <i>") == (
        "Ask a developer or system administrator to start &lt;b&gt;: <code>run &lt;i&gt;</code>"
    )


@pytest.mark.django_db
@pytest.mark.parametrize("is_superuser", [False, True])
def test_only_a_superuser_is_expected_to_reach_the_servers(django_user_model, is_superuser):
    user = django_user_model.objects.create(username="ada", is_superuser=is_superuser)
    user.user_permissions.set(Permission.objects.all())

    advice = advise(Access.of(SimpleNamespace(user=user)), "start a worker")

    assert (advice == "Start a worker.") is is_superuser


@pytest.fixture(params=["superuser", "support"])
def reader(request, staff, admin_user):
    """A browser, and how advice that needs the servers begins for its user."""
    if request.param == "superuser":
        return Browser(admin_user), str.capitalize
    return staff("view_jobrecord"), "Ask a developer or system administrator to {}".format


@pytest.mark.parametrize(
    ("url", "step"), [(WORKERS, "start a worker"), (SCHEDULES, "declare one like this")]
)
def test_an_empty_pages_advice_fits_its_reader(reader, url, step):
    browser, worded = reader

    assert f". {worded(step)}: " in browser.open(url).text


@pytest.mark.parametrize(
    ("permissions", "advice"),
    [
        (["discard_job"], "Cancel that job, or discard this one."),
        ([], "Ask someone who may cancel and discard jobs to cancel that job"),
    ],
)
def test_a_refused_replays_advice_fits_its_reader(staff, permissions, advice):
    dead_letter(echo.using(key="<b>"))
    echo.using(key="<b>", delay=600).enqueue()
    letters = staff("view_jobrecord", "replay_job", *permissions).open(DEAD_LETTERS)

    assert f"“<b>”. {advice}" in letters.press("Replay").press("Yes, replay").text
