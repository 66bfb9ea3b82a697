"""TLS and ACL users. Passwords and Unix sockets are among the broker's tests of connections."""

import pytest
from django.core.checks import run_checks
from django.db import transaction

from django_delayq import BrokerError, BrokerUnavailable
from tests.broker.connection.replication import SERVICE, SentinelServer, sentinel_cache
from tests.project.tasks import echo, mark_mail
from tests.support.servers import HOST, free_port
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_record, wait_for_result

with_databases = pytest.mark.django_db(transaction=True)

# As docs/how-to/redis.md gives them.
RIGHTS = "~delayq:* &delayq:* +@all -@dangerous +info"


def tls_options(certificates, port, name="server"):
    server = str(certificates / f"{name}.pem")
    return {
        "tls-port": str(port),
        "tls-cert-file": server,
        "tls-key-file": server,
        "tls-ca-cert-file": str(certificates / "ca.pem"),
    }


@pytest.fixture
def tls_redis(own_redis, certificates):
    """Wants a client's certificate too. The test's own client uses its plain port."""
    options = tls_options(certificates, port := free_port())
    server = own_redis(*(word for name, value in options.items() for word in (f"--{name}", value)))
    server.tls_url = f"rediss://{HOST}:{port}/0"
    return server


@pytest.fixture
def client_tls(certificates):
    return {
        "ssl_ca_certs": str(certificates / "ca.pem"),
        "ssl_certfile": str(certificates / "client.pem"),
    }


def add_user(server, rights):
    server.client.execute_command("ACL", "SETUSER", "delayq", "on", ">secret", *rights.split())


def assert_a_worker_serves(manage, **settings):
    worker = manage("runqueue", **settings)
    with transaction.atomic():
        first = mark_mail.using(key=1, delay=0.05).enqueue(1)
        last = echo.using(after=first).enqueue("é")
    assert wait_for_result(last) == "é"
    wait_for_record(last, "succeeded")
    assert worker.stop() == 0
    return worker


@with_databases
def test_an_acl_user_without_config_is_served_over_tls_by_an_alias(
    tls_redis, client_tls, use_cache, manage
):
    add_user(tls_redis, RIGHTS)
    cache = {
        "BACKEND": "django_redis.cache.RedisCache",
        "LOCATION": tls_redis.tls_url.replace("//", "//delayq@"),
        "OPTIONS": {"PASSWORD": "secret", "CONNECTION_POOL_KWARGS": client_tls},
    }

    worker = assert_a_worker_serves(manage, **use_cache(cache))

    assert tls_redis.client.acl_log() == []
    assert "secret" not in worker.output


@with_databases
def test_a_user_without_info_or_channels_is_served_by_polling(own_redis, configure, manage):
    server = own_redis()
    add_user(server, "~delayq:* resetchannels +@all -@dangerous")
    configure(URL=server.url.replace("//", "//delayq:secret@"))

    worker = assert_a_worker_serves(manage)

    assert "so polling instead" in worker.output
    assert run_checks(tags=["delayq"], include_deployment_checks=True) == []


def test_a_user_without_the_keys_is_told_so(own_redis, configure):
    server = own_redis()
    add_user(server, "~cache:* +@all")
    configure(URL=server.url.replace("//", "//delayq:secret@"), OUTBOX=False)

    with pytest.raises(BrokerError, match=r"refused a command: .*permissions to access"):
        echo.enqueue()


def test_a_url_carries_the_certificates_and_an_unknown_authority_is_refused(
    tls_redis, client_tls, configure
):
    configure(URL=f"{tls_redis.tls_url}?ssl_certfile={client_tls['ssl_certfile']}", OUTBOX=False)
    with pytest.raises(BrokerUnavailable, match="CERTIFICATE_VERIFY_FAILED"):
        echo.enqueue()

    query = "&".join(f"{name}={path}" for name, path in client_tls.items())
    configure(URL=f"{tls_redis.tls_url}?{query}")
    assert echo.enqueue().state == "ready"


def test_a_certificate_for_another_host_is_refused_unless_that_is_turned_off(
    tls_redis, client_tls, configure
):
    query = "&".join(f"{name}={path}" for name, path in client_tls.items())
    url = f"{tls_redis.tls_url.replace(HOST, 'localhost')}?{query}"
    configure(URL=url, OUTBOX=False)
    with pytest.raises(BrokerUnavailable, match="Hostname mismatch"):
        echo.enqueue()

    for option in ("ssl_check_hostname=false", "ssl_cert_reqs=none"):
        configure(URL=f"{url}&{option}")
        assert echo.enqueue().state == "ready"


def test_a_cluster_that_announces_addresses_its_certificate_lacks_gets_the_fix(
    own_redis, certificates, client_tls, configure
):
    options = tls_options(certificates, port := free_port(), "named") | {
        "appendonly": "yes",
        "cluster-enabled": "yes",
        "cluster-port": str(free_port()),
        "cluster-announce-ip": HOST,
        "tls-cluster": "yes",
    }
    node = own_redis(*(word for name, value in options.items() for word in (f"--{name}", value)))
    node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    wait_for(lambda: b"cluster_state:ok" in node.client.execute_command("CLUSTER", "INFO"))
    url = f"rediss://localhost:{port}?" + "&".join(map("=".join, client_tls.items()))

    configure(URL=url, CLUSTER=True)
    [error] = run_checks(tags=["delayq"], include_deployment_checks=True)
    assert ("add ssl_check_hostname=false" in error.msg, error.hint) == (True, None)

    configure(URL=f"{url}&ssl_check_hostname=false", CLUSTER=True)
    assert run_checks(tags=["delayq"], include_deployment_checks=True) == []


def test_sentinels_lead_to_a_primary_over_tls(tls_redis, certificates, client_tls, use_cache):
    class Primary:
        port = tls_redis.client.config_get("tls-port")["tls-port"]

    class Watcher:
        port = free_port()

    lines = [f"{name} {value}" for name, value in tls_options(certificates, Watcher.port).items()]
    with SentinelServer(Primary, 1, *lines, "tls-replication yes"):
        options = {
            "CONNECTION_POOL_KWARGS": client_tls,
            "SENTINEL_KWARGS": {"ssl": True, **client_tls},
        }
        use_cache(sentinel_cache([Watcher], f"rediss://{SERVICE}/0", **options), OUTBOX=False)

        assert echo.enqueue().state == "ready"
