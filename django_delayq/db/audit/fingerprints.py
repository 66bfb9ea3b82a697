"""Identifies a database, so that it can be told from a copy with the same rows."""

import hashlib
import os
from typing import NamedTuple

from django.db import ProgrammingError, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from .. import sql, tables


class Fingerprint(NamedTuple):
    """Two digests: where the database is, and which running server has it.

    `location`, stored as `place`, covers the server's identity, the database's name and the address
    in the settings, since a snapshot of a server keeps its identity. Two locations with the same
    `instance` are one database, as behind a pooler.
    """

    location: str
    instance: str


def read() -> Fingerprint:
    """Read the fingerprint of the database that has the records."""
    database = connections[tables.records_alias()]
    settings = database.settings_dict
    if database.vendor == "sqlite":
        path = _digest(os.path.realpath(settings["NAME"]))
        return Fingerprint(path, path)
    identity, running = _postgres(database) if database.vendor == "postgresql" else _mysql(database)
    address = settings["HOST"], settings["PORT"], settings["OPTIONS"].get("service")
    return Fingerprint(_digest(*identity, *address), _digest(*identity, *running))


def _postgres(database: BaseDatabaseWrapper) -> tuple[list[object], list[object]]:
    name, schema, started = _query_row(
        database,
        "SELECT current_database(), relnamespace, extract(epoch FROM pg_postmaster_start_time()) "
        "FROM (SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = %s::regclass) own",
        tables.Installation._meta.db_table,
    )
    try:
        cluster = _query_row(database, "SELECT system_identifier FROM pg_control_system()")
    except ProgrammingError:
        # Some hosting providers deny access to that function.
        cluster = ()
    return [*cluster, name, schema], [started]


def _mysql(database: BaseDatabaseWrapper) -> tuple[list[object], list[object]]:
    server = "@@server_id" if database.mysql_is_mariadb else "@@server_uuid"  # type: ignore[attr-defined]
    found = _query_row(database, f"SELECT {server}, DATABASE(), @@hostname, @@port, @@datadir")
    return list(found[:2]), list(found[2:])


def _query_row(database: BaseDatabaseWrapper, select: str, *values: str) -> tuple[object, ...]:
    def query() -> tuple[object, ...]:
        with database.cursor() as cursor:
            cursor.execute(select, values)
            return tuple(cursor.fetchone())

    return sql.in_savepoint(database.alias, query)


def _digest(*parts: object) -> str:
    text = "\n".join(map(str, parts))
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:12]
