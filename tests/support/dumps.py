"""Searches everything that Redis and the databases hold."""

from django.db import connections

_READ = {
    b"string": ("GET",),
    b"hash": ("HGETALL",),
    b"list": ("LRANGE", 0, -1),
    b"set": ("SMEMBERS",),
    b"zset": ("ZRANGE", 0, -1),
    b"stream": ("XRANGE", "-", "+"),
    b"none": ("EXISTS",),  # It has expired since the scan.
}


def keys_with(text, client):
    """The keys that have the text in their name or anywhere in their value."""
    found = []
    for key in client.scan_iter(count=1000):
        command, *arguments = _READ[client.type(key)]
        if text in repr((key, client.execute_command(command, key, *arguments))):
            found.append(key.decode())
    return found


def tables_with(text, aliases=("default",)):
    """The tables, as "<alias>:<table>", that have the text in any column of any row."""
    found = []
    for alias in aliases:
        database = connections[alias]
        with database.cursor() as cursor:
            for table in database.introspection.table_names(cursor):
                cursor.execute(f"SELECT * FROM {database.ops.quote_name(table)}")
                if text in repr(cursor.fetchall()):
                    found.append(f"{alias}:{table}")
    return found
