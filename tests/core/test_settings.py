"""The checks that need no Redis. Nothing here connects to the addresses that it names."""

from datetime import timedelta

import pytest
from django.core import checks

from django_delayq import ConfigurationError, delayed_task
from django_delayq.broker import ServerInfo
from django_delayq.checks import server_messages
from django_delayq.core.conf import get_config
from tests.project.tasks import echo

URL = "redis://localhost:6379/1"
DJANGO_REDIS = "django_redis.cache.RedisCache"
DJANGOS_OWN = "django.core.cache.backends.redis.RedisCache"
IN_MEMORY = {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"}


def messages():
    return checks.run_checks(tags=["delayq"])


def only_error():
    [message] = messages()
    assert message.level == checks.ERROR
    return message.msg


def test_a_connection_is_all_that_the_settings_need(settings):
    settings.DELAYQ = {"URL": URL}

    config = get_config()
    assert messages() == []
    assert (config.prefix, config.lease, config.audit) == ("delayq", 15, "all")


def test_without_a_connection_the_error_shows_the_line_to_add(settings):
    settings.CACHES = {"default": {"BACKEND": DJANGO_REDIS, "LOCATION": URL}}
    del settings.DELAYQ

    assert 'DELAYQ = {"URL": "redis://' in only_error()


def test_the_alias_delayq_is_used_unasked(settings):
    settings.CACHES = {"default": IN_MEMORY, "delayq": {"BACKEND": DJANGO_REDIS, "LOCATION": URL}}
    settings.DELAYQ = {}

    assert messages() == []
    assert get_config().cache == "delayq"


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"PREFX": "a"}, "Did you mean 'PREFIX'"),
        ({"lease": 5}, "Did you mean 'LEASE'"),
        ({"URL": "localhost:6379"}, "redis://, rediss:// or unix://"),
        ({"URL": None}, "redis://, rediss:// or unix://"),
        ({"URL": "redis://localhost/one"}, "no number"),
        ({"URL": f"{URL}?colour=red"}, "colour"),
        ({"URL": "https://a.invalid"}, 'needs Upstash\'s token in DELAYQ["TOKEN"]'),
        ({"URL": "https://a.invalid?_token=t", "TOKEN": "t"}, "no credentials or options"),
        ({"URL": "https://a.invalid", "TOKEN": "t t"}, "no spaces"),
        ({"URL": "https://a.invalid", "TOKEN": None}, "REST token"),
        ({"URL": "https://a.invalid", "TOKEN": "t", "WAIT": 1}, "has no use for"),
        ({"URL": "https://a.invalid:99999", "TOKEN": "t"}, "must be a REST URL"),
        ({"TOKEN": "t"}, "is for an https:// URL"),
        ({"CLUSTER": "yes"}, "True, False or a list"),
        ({"CLUSTER": ["redis://a.invalid:7000"]}, "True, False or a list"),
        ({"CLUSTER": True, "URL": "redis://a.invalid/10"}, "only the database 0"),
        ({"CLUSTER": True, "URL": "unix:///nonexistent"}, "not a socket or Sentinels"),
        ({"WAIT": True}, "a number of replicas"),
        ({"PREFIX": "a{b}"}, "PREFIX"),
        ({"QUEUES": ["mail"]}, "must be a dict"),
        ({"QUEUES": {"two words": {}}}, "'two words'"),
        ({"QUEUES": {"mail": {"colour": 1}}}, "colour"),
        ({"QUEUES": {"mail": "10/s"}}, '{"rate_limit": "10/s"}'),
        ({"QUEUES": {"mail": {"rate": "10/s", "ratelimit": 1}}}, "'rate_limit'"),
        ({"QUEUES": {"mail": {"rate_limit": "fast"}}}, '["mail"]["rate_limit"] must be like'),
        ({"LEASE": 0.01}, "at least"),
        ({"LEASE": "long"}, "number of seconds"),
        ({"IDLE_CHECK": 0}, "more than 0"),
        ({"IDLE_CHECK": 0.5}, "from 1 to 1800 seconds"),
        ({"IDLE_CHECK": 1801}, "from 1 to 1800 seconds"),
        ({"IDLE_CHECK": "often"}, "number of seconds"),
        ({"IDLE_CHECK": True}, "number of seconds"),
        ({"AUDIT": "failure"}, "Did you mean 'failures'"),
        ({"MAX_PAYLOAD": 0}, "above 0"),
        ({"RETENTION": 7}, "must be a dict"),
        ({"RETENTION": {"success": 7}}, "Did you mean 'succeeded'"),
        ({"RETENTION": {"dead": 7}}, "until they are discarded"),
        ({"RETENTION": {"succeeded": -1}}, "0 or more"),
        ({"OUTBOX": "yes"}, "True, False or a list"),
        ({"OUTBOX": []}, "True, False or a list"),
        ({"OUTBOX": ["postgre"]}, "Did you mean 'postgres'"),
        ({"AUTO_RESTORE": 1}, "True or False"),
        ({"AUTO_RESTORE": True, "AUDIT": "off"}, "no records"),
        ({"IMPORTS": "shop.jobs"}, "must be a list"),
        ({"IMPORTS": ["tests.nowhere"]}, "no module"),
        ({"IMPORTS": ["nowhere.jobs"]}, "no module"),
    ],
)
def test_a_bad_setting_is_an_error_that_leads_to_the_right_one(configure, keys, complaint):
    configure(**keys)

    assert complaint in only_error()


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        (URL, "must be a dict"),
        ({"CACHE": "queue", "URL": URL}, "Keep one"),
        ({"CACHE": "qeue"}, "Did you mean 'queue'"),
        ({"CACHE": "default"}, "not a django-redis cache"),
        ({"CACHE": "nowhere"}, "no LOCATION"),
    ],
)
def test_an_unusable_choice_of_connection_is_an_error(settings, value, complaint):
    settings.CACHES = {
        "default": IN_MEMORY,
        "queue": {"BACKEND": DJANGO_REDIS, "LOCATION": URL},
        "nowhere": {"BACKEND": DJANGO_REDIS},
    }
    settings.DELAYQ = value

    assert complaint in only_error()


@pytest.mark.parametrize("by_alias", [False, True])
@pytest.mark.parametrize("password", ["hunter/x", "hunter#x", "4711/x", "4711#x", "4711?x"])
def test_a_password_that_breaks_the_url_is_an_error_that_hides_it(settings, by_alias, password):
    url = f"redis://:{password}@localhost:6379/1"
    settings.CACHES = {"default": IN_MEMORY, "queue": {"BACKEND": DJANGO_REDIS, "LOCATION": url}}
    settings.DELAYQ = {"CACHE": "queue"} if by_alias else {"URL": url}

    assert "percent-encode the password" in only_error()
    assert password[:4] not in only_error()


def test_a_value_that_is_no_text_gets_the_choices_instead_of_a_guess(configure):
    configure(AUDIT=False)

    assert "Choose from 'all', 'failures', 'off'." in only_error()


def test_an_at_sign_in_an_option_of_the_url_is_no_mistake(configure):
    configure(URL="rediss://localhost/1?ssl_ca_certs=/opt/openssl@3/cert.pem")

    assert messages() == []


@pytest.mark.parametrize(
    ("given", "read"), [(None, None), (300, 300), (timedelta(hours=0.5), 1800)]
)
def test_the_idle_check_is_a_duration_or_none(configure, given, read):
    configure(IDLE_CHECK=given)

    assert get_config().idle_check == read


def test_every_mistake_is_reported_at_once(configure):
    configure(LEASE=0, AUDIT="some", COLOUR="red")

    assert len(messages()) == 3


def test_bad_settings_fail_a_call_even_if_the_checks_never_ran(configure):
    configure(LEASE=0)

    with pytest.raises(ConfigurationError, match="LEASE"):
        echo.enqueue()


def test_retention_for_one_state_keeps_the_defaults_of_the_others(configure):
    configure(RETENTION={"succeeded": 60})

    assert get_config().retention["succeeded"] == timedelta(minutes=1)
    assert get_config().retention["cancelled"] == timedelta(days=7)


@pytest.mark.parametrize("backend", [DJANGO_REDIS, DJANGOS_OWN])
@pytest.mark.parametrize(
    ("queue", "cache", "shared"),
    [
        ("redis://localhost:6379/0", "redis://127.0.0.1", True),
        ("redis://:secret@localhost/2", "redis://[::1]:6379?db=2", True),
        ("redis://localhost/2", ["redis://localhost/2", "redis://localhost:6380/2"], True),
        ("unix:///run/redis.sock", "unix:///run/redis.sock?db=0", True),
        ("redis://localhost/1", "redis://localhost", False),
        ("redis://localhost/1", "redis://localhost/10", False),
        ("redis://localhost/1", "redis://localhost:6380/1", False),
        ("unix:///run/redis.sock?db=1", "unix:///run/redis.sock", False),
    ],
)
def test_a_cache_on_the_queues_database_gets_a_warning(settings, backend, queue, cache, shared):
    settings.CACHES = {"default": IN_MEMORY, "pages": {"BACKEND": backend, "LOCATION": cache}}
    settings.DELAYQ = {"URL": queue}

    assert [message.id for message in messages()] == ["delayq.W001"] * shared


def test_naming_the_default_cache_gets_a_warning_with_the_fix(settings):
    settings.CACHES = {"default": {"BACKEND": DJANGO_REDIS, "LOCATION": URL}}
    settings.DELAYQ = {"CACHE": "default"}

    [warning] = messages()
    assert warning.level == checks.WARNING
    assert "hold up every job" in warning.msg
    assert "a database of its own" in warning.hint


class NoTables:
    def allow_migrate(self, database, app_label, **hints):
        return app_label != "django_delayq"


def test_an_atomic_task_on_an_unknown_database_is_an_error(scratch_registry):
    delayed_task(name="charge", atomic="postgre")(lambda: None)

    [error] = messages()
    assert (error.id, error.hint) == ("delayq.E004", "Did you mean 'postgres'?")


def test_a_router_that_keeps_the_tables_out_is_named(settings, scratch_registry):
    settings.DATABASE_ROUTERS = [NoTables()]
    delayed_task(name="charge", atomic=True)(lambda: None)

    assert {message.id for message in messages()} == {"delayq.E004", "delayq.W004"}
    assert all("allow_migrate()" in message.hint for message in messages())


def test_queues_that_mysql_would_confuse_are_an_error(configure):
    configure(QUEUES={"Mail": {}})

    assert "'Mail' and 'mail'" in only_error()


def test_a_redis_before_version_seven_is_an_error():
    [error] = server_messages(ServerInfo((6, 2, 14), "noeviction", True, 1))

    assert (error.level, error.msg) == (checks.ERROR, "Redis 6.2.14 is too old.")
    assert server_messages(ServerInfo((7, 0, 0), "noeviction", True, 1)) == []
