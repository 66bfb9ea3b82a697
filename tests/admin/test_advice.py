"""Advice gives the step to a user who can take it, and tells any other user whom to ask."""

from types import SimpleNamespace

import pytest
from django.contrib.auth.models import Permission

from django_delayq.admin.access import Access
from django_delayq.admin.advice import advise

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
