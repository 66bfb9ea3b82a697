"""A project's own code for logging in to Redis, which may raise anything."""

import threading

import pytest
import redis

from django_delayq import BrokerUnavailable, checks
from django_delayq.broker import get_server, wakeups
from tests.broker.connection.replication import SentinelServer, sentinel_cache
from tests.db.helpers import relay_all, with_databases
from tests.project.tasks import echo
from tests.support.servers import RedisServer


class Vault(redis.CredentialProvider):
    is_sealed = True

    def get_credentials(self):
        if self.is_sealed:
            raise LookupError("the vault is sealed")
        return "default", "anything"


def cache_with(url, **pool):
    options = {"CONNECTION_POOL_KWARGS": pool}
    return {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": url, "OPTIONS": options}


def assert_is_an_outage():
    assert echo.enqueue().state == echo.using(key=7).enqueue().state == "pending"
    [message] = checks.check_redis()
    assert "raised LookupError: the vault is sealed" in message.msg
    with pytest.raises(BrokerUnavailable, match="the vault is sealed"):
        wakeups.listen(get_server(), ["default"], {"work": print}, threading.Event(), 1)


@with_databases
def test_jobs_wait_in_the_outbox_until_the_provider_answers(use_cache, redis_server):
    use_cache(cache_with(redis_server.url, credential_provider=(vault := Vault())))
    assert_is_an_outage()

    vault.is_sealed = False

    assert relay_all() == 2


@with_databases
def test_a_connect_function_that_raises_is_an_outage(use_cache, redis_server):
    use_cache(cache_with(redis_server.url, redis_connect_func=lambda _: Vault().get_credentials()))

    assert_is_an_outage()


@with_databases
def test_a_provider_that_raises_for_a_cluster_is_an_outage(use_cache):
    with RedisServer() as seed:
        use_cache(cache_with(seed.url, credential_provider=Vault()), CLUSTER=True)

        assert_is_an_outage()


@with_databases
@pytest.mark.parametrize("option", ["SENTINEL_KWARGS", "CONNECTION_POOL_KWARGS"])
def test_a_provider_that_raises_under_sentinel_is_an_outage(use_cache, redis_server, option):
    with SentinelServer(redis_server, 2) as watcher:
        use_cache(sentinel_cache([watcher], **{option: {"credential_provider": Vault()}}))

        assert_is_an_outage()
