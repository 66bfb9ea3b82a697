"""Reads the connection limits of a database server, or of Django's pool."""

import re
from contextlib import closing, suppress
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

# Jobs leave a quarter of a limit free, or this many connections if that is less.
_MOST_RESERVED = 100
# How many connections a process's jobs may hold if the server's usage cannot be read.
_UNMEASURED = 32
# Added to each pool for the worker's own threads. A pool opens them only on demand.
_POOLED_FOR_OWN_THREADS = 16

# Each row is a limit, and the connections that count against it.
_POSTGRESQL = """
    WITH clients AS (SELECT datname, usename FROM pg_stat_activity WHERE datid IS NOT NULL)
    SELECT current_setting('max_connections')::int
           - current_setting('superuser_reserved_connections')::int,
           (SELECT count(*) FROM clients), pg_backend_pid()
    UNION ALL SELECT rolconnlimit, (SELECT count(*) FROM clients WHERE usename = rolname), 0
        FROM pg_roles WHERE rolname = session_user
    UNION ALL SELECT datconnlimit, (SELECT count(*) FROM clients WHERE datname = d.datname), 0
        FROM pg_database d WHERE datname = current_database()
"""
_MYSQL = """
    SELECT @@max_connections, @@max_user_connections, COUNT(*)
    FROM information_schema.processlist WHERE user = SUBSTRING_INDEX(USER(), '@', 1)
"""
# psycopg gives connection errors no code, so match the text, also PgBouncer's and the pool's.
_REFUSAL = re.compile(
    "too many (clients|connections)|connection slots are reserved|max_user_connections"
    "|no more connections allowed|couldn't get a connection after|requests waiting",
    re.IGNORECASE,
)


def is_refusal(error: Exception) -> bool:
    """Whether connecting failed only because all connections are taken."""
    return bool(_REFUSAL.search(str(error)))


def allowance(database: BaseDatabaseWrapper, connection: Any, held: int) -> int:
    """How many connections this process's jobs may hold. `held` includes the new `connection`.

    That is half of what the server's other clients and the reserve leave, so any number of
    processes share a server without knowing of each other.
    """
    read = _postgresql_limits if database.vendor == "postgresql" else _mysql_limits
    try:
        limits = read(connection)
    except database.Database.Error:  # type: ignore[attr-defined]
        limits = []
    # The query has begun a transaction, in which Django could not turn autocommit on.
    connection.rollback()
    return min(
        (
            (limit - min(limit // 4, _MOST_RESERVED) - (used - held)) // 2
            for limit, used in limits
            if limit > 0
        ),
        default=_UNMEASURED,
    )


def _postgresql_limits(connection: Any) -> list[tuple[int, int]]:
    with closing(connection.cursor()) as cursor:
        cursor.execute(_POSTGRESQL)
        rows = cursor.fetchall()
    # A pooler such as PgBouncer makes up a process id. The server's sessions are then the pooler's.
    is_direct = any(pid == connection.info.backend_pid for _, _, pid in rows if pid)
    return [(limit, used) for limit, used, _ in rows] if is_direct else []


def _mysql_limits(connection: Any) -> list[tuple[int, int]]:
    with closing(connection.cursor()) as cursor:
        cursor.execute(_MYSQL)
        limit, user_limit, used_by_user = cursor.fetchone()
        cursor.execute("SHOW GLOBAL STATUS LIKE 'Threads_connected'")
        return [(limit, int(cursor.fetchone()[1])), (user_limit, used_by_user)]


def widen_pools() -> dict[str, int]:
    """Make room in each pool for the worker's own threads. Returns the sizes from before."""
    sizes = {}
    for database in connections.all():
        # A misconfigured pool raises the same error again when it is first used.
        with suppress(ImproperlyConfigured):
            if pool := getattr(database, "pool", None):
                sizes[database.alias] = pool.max_size
                pool.resize(pool.min_size, pool.max_size + _POOLED_FOR_OWN_THREADS)
    return sizes
