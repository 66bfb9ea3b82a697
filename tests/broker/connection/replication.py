"""Replicas, and the Sentinels that watch them."""

from contextlib import ExitStack

import redis

from tests.support.servers import HOST, RedisServer
from tests.support.waiting import wait_for

SERVICE = "jobs"
SYNC_AT_ONCE = ("--repl-diskless-sync-delay", "0")


def wait_until_following(replica):
    wait_for(lambda: replica.client.info("replication").get("master_link_status") == "up", 30)


def stop_replicating(primary):
    """From now on its replicas miss every write, as if the network between them had failed."""
    primary.client.execute_command("ACL", "SETUSER", "default", "-psync", "-sync")
    assert primary.client.execute_command("CLIENT", "KILL", "TYPE", "replica")


class SentinelServer(RedisServer):
    listening = "+monitor"

    def __init__(self, primary, quorum, *lines):
        super().__init__()
        settings = [
            f"sentinel monitor {SERVICE} {HOST} {primary.port} {quorum}",
            f"sentinel down-after-milliseconds {SERVICE} 1000",
            f"sentinel failover-timeout {SERVICE} 2000",
        ]
        (self.directory / "sentinel.conf").write_text("\n".join([*settings, *lines]))

    def _prepare(self):
        program = super()._prepare()[0]
        return [program, "sentinel.conf", "--sentinel", "--bind", HOST, "--port", str(self.port)]

    def can_fail_over(self, others):
        state = self.client.sentinel_master(SERVICE)
        replicas = self.client.sentinel_slaves(SERVICE)
        is_linked = any(replica["master-link-status"] == "ok" for replica in replicas)
        return is_linked and state["num-other-sentinels"] == others


class Watched(ExitStack):
    """A primary and a replica under so many Sentinels, once it is entered."""

    def __init__(self, sentinels):
        super().__init__()
        self._count = sentinels

    def __enter__(self):
        with ExitStack() as stack:
            self.primary = stack.enter_context(RedisServer(*SYNC_AT_ONCE))
            follow = ("--replicaof", HOST, str(self.primary.port))
            self.replica = stack.enter_context(RedisServer(*follow, *SYNC_AT_ONCE))
            # Sentinels look for replicas only every 10 s.
            wait_until_following(self.replica)
            self.sentinels = [
                stack.enter_context(SentinelServer(self.primary, self._count // 2 + 1))
                for _ in range(self._count)
            ]
            wait_for(lambda: all(s.can_fail_over(self._count - 1) for s in self.sentinels), 30)
            self.push(stack.pop_all())
        return self

    def order_failover(self):
        def is_accepted():
            try:
                return self.sentinels[0].client.execute_command("SENTINEL", "FAILOVER", SERVICE)
            except redis.ResponseError:
                # On a busy machine, the replica may seem down for a moment.
                return False

        wait_for(is_accepted)
        self.wait_for_failover()

    def wait_for_failover(self):
        def primaries():
            return {s.client.sentinel_master(SERVICE)["port"] for s in self.sentinels}

        wait_for(lambda: primaries() == {self.replica.port}, 60)


def sentinel_cache(sentinels, location=f"redis://{SERVICE}/0", **options):
    """An entry for CACHES, as django-redis's manual has it."""
    return {
        "BACKEND": "django_redis.cache.RedisCache",
        "LOCATION": location,
        "OPTIONS": {
            "CLIENT_CLASS": "django_redis.client.SentinelClient",
            "CONNECTION_FACTORY": "django_redis.pool.SentinelConnectionFactory",
            "SENTINELS": [(HOST, sentinel.port) for sentinel in sentinels],
            **options,
        },
    }
