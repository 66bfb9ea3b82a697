"""The checks, the commands, the admin and django.tasks in eager mode."""

from io import StringIO

import freezegun
import pytest
from django.core import checks
from django.core.management import CommandError, call_command
from django.urls import reverse

from django_delayq import get_queue


def command(*arguments):
    call_command(*arguments, stdout=(output := StringIO()), stderr=output)
    return output.getvalue()


@pytest.mark.parametrize("address", [{}, {"URL": None}, {"URL": "unix:///nonexistent"}])
def test_only_the_deploy_check_warns(settings, address):
    settings.DELAYQ = {"EAGER": True, **address}

    assert checks.run_checks(tags=["delayq"]) == []
    [warning] = checks.run_checks(tags=["delayq"], include_deployment_checks=True)
    assert (warning.id, warning.level) == ("delayq.W006", checks.WARNING)


def test_text_is_not_taken_for_true(settings):
    settings.DELAYQ = {"EAGER": "False", "URL": "unix:///nonexistent"}

    [error] = checks.run_checks(tags=["delayq"])
    assert """DELAYQ["EAGER"] must be True or False, not the text 'False'.""" in error.msg
    assert "environment variable" in error.msg


def test_runqueue_says_why_it_has_nothing_to_do():
    with pytest.raises(CommandError, match=r'EAGER"\] is on.*Turn it off'):
        command("runqueue")


def test_a_burst_runs_the_timers_that_are_due(note, log):
    with freezegun.freeze_time("2030-01-01") as clock:
        note.using(delay=60).enqueue("timer")
        clock.tick(60)
        command("runqueue", "--burst")

    assert log == ["timer"]


@pytest.mark.django_db
def test_the_command_shows_and_discards_this_processes_jobs(note, fail):
    with pytest.raises(ValueError, match="fail"):
        fail.using(retry=0).enqueue()

    assert "succeeded" in command("delayq", "show", note.enqueue("a").id)
    assert "this process's jobs only" in command("delayq", "stats")
    command("delayq", "discard", "--all")
    assert get_queue().stats().dead == 0


def test_the_admin_shows_jobs_and_says_that_no_worker_is_needed(admin_client, note, fail):
    def page(name, *arguments):
        response = admin_client.get(reverse(f"admin:django_delayq_{name}", args=arguments))
        assert response.status_code == 200
        return response.content.decode()

    done = note.enqueue("done")
    note.using(delay=60).enqueue("timer")
    with pytest.raises(ValueError, match="burnt"):
        fail.using(retry=0).enqueue("burnt")

    index = admin_client.get(reverse("admin:app_list", args=["django_delayq"]))
    pages = [
        admin_client.get(model["admin_url"]) for model in index.context["app_list"][0]["models"]
    ]
    text = "".join(response.content.decode() for response in pages)
    assert [response.status_code for response in pages] == [200] * len(pages)
    assert "Eager mode is on" in text
    assert "Eager mode keeps no records" in text
    assert "burnt" in text
    assert "and no worker" not in text
    assert "Succeeded" in page("jobrecord_change", done.id)
