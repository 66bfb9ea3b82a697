"""Redis URLs as people write them, in DELAYQ and in CACHES. Nothing here connects."""

import enum
import ssl

import pytest
import redis

from django_delayq import get_queue
from django_delayq.broker.connection.endpoint import make_topology, queue_url
from django_delayq.core.conf import get_config
from tests.core.test_settings import DJANGO_REDIS, DJANGOS_OWN, IN_MEMORY, URL, messages, only_error


class Provider(redis.CredentialProvider):
    def get_credentials(self):
        return "user", "fresh"


@pytest.fixture(params=["URL", "CACHES"])
def use_url(request, settings):
    def use_url(url):
        cache = {"BACKEND": DJANGO_REDIS, "LOCATION": url}
        if request.param == "CACHES":
            settings.CACHES, settings.DELAYQ = {"default": IN_MEMORY, "delayq": cache}, {}
        else:
            settings.DELAYQ = {"URL": url}

    return use_url


def connection():
    return make_topology(get_config()).new_connection(None)


@pytest.mark.parametrize(
    ("url", "clean"),
    [
        (f"{URL} ", URL),
        (f"\t{URL}\r\n", URL),
        (f'"{URL}"', URL),
        (f" '{URL}'\n", URL),
        ("REDIS://localhost:6379/1", URL),
        (f"{URL}?ssl=false", URL),
        ("redis://:it's%20a+b@[::1]//", "redis://:it's%20a+b@[::1]//"),
        ("valkeys://localhost/1", "rediss://localhost/1"),
        ("redis://localhost:6380/1?ssl=True", "rediss://localhost:6380/1"),
        ("redis+socket:///nonexistent/r.sock?virtual_host=2", "unix:///nonexistent/r.sock?db=2"),
    ],
)
def test_a_url_means_the_same_as_its_clean_form(use_url, url, clean):
    use_url(url)

    assert messages() == []
    assert queue_url(get_config()) == clean


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("redis://:/1", "has no host"),
        ("redis://:hunter2@:6379/1", "has no host"),
        ("redis://", "has no host"),
        ("redis://:hunter2@localhost:/1", "no port after its colon"),
        ("redis://localhost :6379/1", "a space or a quote"),
        ("redis://'localhost':6379/1", "a space or a quote"),
        (f'{URL}"', "no number"),
        (f"{URL} # the queue", "no number"),
        ("redis://localhost/-1", "no number"),
        ("unix://nonexistent/r.sock", "three slashes"),
        (f"{URL}?db=2", "one database in its path and another"),
        (f"{URL}?password=hunter2&password=other", "'password' twice"),
        (f"{URL}?ssl_cert_reqs=none", "Write rediss:// for TLS"),
        ("rediss://localhost?ssl=false", "does not fit rediss://"),
        ("rediss://localhost?ssl_cert_reqs=never", "ssl_cert_reqs must be"),
    ],
)
def test_a_url_that_could_lead_to_another_redis_is_refused_with_the_cause(use_url, url, complaint):
    use_url(url)

    assert complaint in only_error()
    assert "hunter2" not in only_error()


@pytest.mark.parametrize(
    ("text", "mode"),
    [
        *[(text, ssl.CERT_NONE) for text in ("CERT_NONE", "None", "ssl.CERT_NONE", "0")],
        ("CERT_NONE&ssl_check_hostname=true", ssl.CERT_NONE),
        ("CERT_OPTIONAL", ssl.CERT_OPTIONAL),
        ("CERT_REQUIRED", ssl.CERT_REQUIRED),
    ],
)
def test_ssl_cert_reqs_may_be_written_as_for_celery(use_url, text, mode):
    use_url(f"rediss://localhost/1?ssl_cert_reqs={text}")

    assert (connection().cert_reqs, connection().check_hostname) == (mode, mode != ssl.CERT_NONE)


def test_a_url_may_name_a_credential_provider_as_for_celery(use_url):
    use_url(f"{URL}?credential_provider={__name__}.Provider")

    assert connection().credential_provider.get_credentials() == ("user", "fresh")


@pytest.mark.parametrize(
    ("queue", "cache"), [(f"{URL} ", URL), (URL, f"'{URL}'"), (URL, "redis://:/1")]
)
def test_a_cache_on_the_queues_database_is_found_however_either_is_written(settings, queue, cache):
    settings.CACHES = {"default": {"BACKEND": DJANGOS_OWN, "LOCATION": cache}}
    settings.DELAYQ = {"URL": queue}

    assert [message.id for message in messages()] == ["delayq.W001"]


def test_a_rest_url_and_its_token_lose_their_quotes(settings):
    settings.DELAYQ = {"URL": '"https://a.invalid" ', "TOKEN": '"t="\n'}

    assert (get_config().url, get_config().token) == ("https://a.invalid", "t=")


def test_an_enum_in_the_settings_counts_as_its_value(settings):
    name = enum.Enum("Name", {"BULK": "bulk"}, type=str).BULK
    settings.DELAYQ = {"URL": URL, "PREFIX": name, "QUEUES": {name: {}}}

    assert f"{get_config().prefix}".startswith("bulk")
    assert f"{get_queue(name).name}" == "bulk"
