"""The checks that ask Redis."""

from io import StringIO

import pytest
from django.core import checks
from django.core.management import call_command
from django.core.management.base import CommandError, SystemCheckError

from django_delayq.broker import Client


def deploy_messages():
    return checks.run_checks(tags=["delayq"], include_deployment_checks=True)


def test_a_well_configured_redis_passes(redis_server):
    assert deploy_messages() == []


@pytest.mark.parametrize("policy", ["allkeys-lru", "volatile-ttl"])
def test_an_evicting_policy_gets_a_warning_with_the_fix(own_redis, policy):
    own_redis("--appendonly", "yes", "--maxmemory-policy", policy)

    [warning] = deploy_messages()

    assert (warning.level, warning.id) == (checks.WARNING, "delayq.W002")
    assert policy in warning.msg
    assert "noeviction" in warning.hint


def test_no_append_only_file_gets_a_warning_also_where_config_is_forbidden(own_redis):
    own_redis().client.execute_command("ACL", "SETUSER", "default", "-config")

    [warning] = deploy_messages()

    assert warning.level == checks.WARNING
    assert "appendonly yes" in warning.hint


@pytest.mark.parametrize(
    "hiding",
    [
        ("--rename-command", "INFO", ""),
        ("--user", "default", "on", "nopass", "~*", "+@all", "-info"),
    ],
    ids=["renamed", "forbidden"],
)
def test_a_redis_that_hides_its_settings_blocks_nothing(own_redis, hiding):
    own_redis("--maxmemory-policy", "allkeys-lru", *hiding)

    assert deploy_messages() == []


@pytest.mark.parametrize(
    ("denial", "named"),
    [
        ("-time", "call TIME"),
        ("-@stream", "call XADD"),
        ("-unlink", "call UNLINK"),
        ("-@scripting", "evalsha"),
    ],
)
def test_a_redis_that_cannot_run_our_scripts_is_an_error_that_names_the_command(
    own_redis, denial, named
):
    client = own_redis("--appendonly", "yes").client
    client.execute_command("ACL", "SETUSER", "default", denial)

    [error] = deploy_messages()

    assert (error.id, error.hint) == ("delayq.E002", None)
    assert named in error.msg
    assert client.keys() == []


def test_a_worker_refuses_a_redis_whose_scripts_cannot_read_the_time(own_redis):
    own_redis().client.execute_command("ACL", "SETUSER", "default", "-time")

    with pytest.raises(CommandError, match="does not let scripts call TIME"):
        call_command("runqueue", "--burst", stdout=StringIO())


def test_dragonfly_is_named_whatever_version_of_redis_it_claims(redis_server, monkeypatch):
    info = b"# Server\r\nredis_version:6.2.11\r\ndragonfly_version:df-v1.20.0\r\n"
    monkeypatch.setattr(Client, "command", lambda *arguments: info)

    [error] = deploy_messages()

    assert error.id == "delayq.E003"
    assert "is Dragonfly" in error.msg


def test_check_deploy_fails_when_redis_is_down(own_redis):
    server = own_redis()
    server.stop()

    with pytest.raises(SystemCheckError, match=f"{server.url} cannot be reached"):
        # Without a tag, Django 6.1's own checks would connect to every database.
        call_command("check", "--deploy", "--tag=delayq", stderr=StringIO())


def test_bad_settings_are_reported_once_and_redis_is_left_alone(configure):
    configure(URL="nonsense")

    assert [message.id for message in deploy_messages()] == ["delayq.E001"]


@pytest.mark.django_db(transaction=True)
def test_check_and_migrate_work_with_no_redis(configure, tmp_path):
    configure(URL=f"unix://{tmp_path}/none.sock")
    out, err = StringIO(), StringIO()

    call_command("check", stdout=out, stderr=err)
    call_command("migrate", skip_checks=False, stdout=out, stderr=err)

    assert "no issues" in out.getvalue()
    assert "No migrations to apply" in out.getvalue()
    assert err.getvalue() == ""
