"""Turns redis-py's errors into ours, which say whether waiting can help."""

import redis

from ...exceptions import AccessDenied, BrokerError, BrokerUnavailable, ForeignRedis, RedisFull

# Replies that say the server cannot serve now, as opposed to the request being wrong.
_TRANSIENT = {"BUSY", "CLUSTERDOWN", "MASTERDOWN", "MISCONF", "NOREPLICAS", "READONLY"}
_UPSTASH_LIMITS = ("max requests limit", "max daily request limit", "max concurrent connections")
# redis-py strips the code from a reply for which it has an exception class.
_CLASSES = {
    "AskError": "ASK",
    "ClusterDownError": "CLUSTERDOWN",
    "MasterDownError": "MASTERDOWN",
    "MovedError": "MOVED",
    "OutOfMemoryError": "OOM",
    "ReadOnlyError": "READONLY",
    "TryAgainError": "TRYAGAIN",
}


def code_of(error: redis.RedisError) -> str:
    """The first word of an error reply."""
    return _CLASSES.get(type(error).__name__) or str(error).partition(" ")[0]


def is_node_failure(error: redis.RedisError) -> bool:
    """Whether the error suggests a failover, so that another primary may succeed."""
    is_lost = isinstance(error, redis.ConnectionError | redis.TimeoutError)
    return is_lost or code_of(error) in _TRANSIENT


def ownership_error(address: str) -> ForeignRedis:
    return ForeignRedis(
        f"The jobs in Redis at {address} belong to another database. Give this project a "
        'DELAYQ["PREFIX"] or a Redis database of its own. If this database is meant to have them, '
        "run `manage.py delayq takeover`."
    )


def explain(error: redis.RedisError, address: str, *, is_cluster: bool) -> BrokerError:
    where, text, code = f"Redis at {address}", str(error), code_of(error)
    if isinstance(error, redis.AuthenticationError):
        return AccessDenied(f"{where} refused the user name or password: {text}")
    if code == "OOM":
        return RedisFull(f"{where} is full. Raise its maxmemory, or let queues drain.")
    if "capacity quota exceeded" in text:
        return RedisFull(f"{where} is full: {text}")
    if "max single record size exceeded" in text:
        return RedisFull(
            f"{where} limits the size of a key, and a queue has reached that limit. "
            "Raise the limit, or spread the jobs over more queues."
        )
    if isinstance(error, redis.TimeoutError):
        return BrokerUnavailable(
            f"{where} did not answer in time, so the request may or may not have reached it."
        )
    if isinstance(error, redis.ConnectionError) and "IP address mismatch" in text:
        return AccessDenied(
            f"{where} has a certificate that lacks the IP address at which it was reached. Connect "
            "by host name, or add ssl_check_hostname=false if a Cluster or Sentinel announces "
            f"IP addresses. {text}"
        )
    if isinstance(error, redis.ConnectionError):
        return BrokerUnavailable(f"{where} cannot be reached: {text}")
    if code in _TRANSIENT or text.startswith(_UPSTASH_LIMITS):
        return BrokerUnavailable(f"{where} is not serving: {text}")
    if code in ("ASK", "MOVED", "TRYAGAIN"):
        if is_cluster:
            return BrokerUnavailable(f"{where} is moving the queue to another node.")
        return BrokerError(f'{where} is a node of a Redis Cluster. Set DELAYQ["CLUSTER"] to True.')
    if "cluster support disabled" in text:
        return BrokerError(f'{where} is no Redis Cluster. Remove DELAYQ["CLUSTER"].')
    if code == "DAMAGED":
        return BrokerUnavailable(
            f"{where} has lost keys of the queue, and takes no cancel or reschedule until a worker "
            "or `manage.py delayq restore` has repaired it."
        )
    if code == "FOREIGN":
        return ownership_error(address)
    if code == "FORMAT":
        return BrokerError(
            f"{where} holds jobs in format {text.split()[1]}, which this version of "
            "django-delayq cannot read. Upgrade it."
        )
    if code == "DENIED":
        _, command, reason = text.split(" ", 2)
        return BrokerError(
            f"{where} does not let scripts call {command}, which the queue needs. Allow it for "
            f"this Redis user, or use a host that does. Redis says: {reason}"
        )
    if "unexpected symbol near '#'" in text or "accessing undeclared key" in text:
        return BrokerError(
            f"{where} does not run scripts as Redis 7 does. Use Redis 7.0 or later, or Valkey; "
            f"Dragonfly does not work. It says: {text}"
        )
    return BrokerError(f"{where} refused a command: {text}")
