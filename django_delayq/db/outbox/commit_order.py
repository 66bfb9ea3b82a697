"""Gives a transaction's ordered jobs their places when it commits, and not when it enqueues them.

An ordered job's place is its outbox row's id and `called`. So just before the COMMIT, the rows are
moved to the end of the outbox. A commit hook would be too late: by then a later job may be queued.

Under SERIALIZABLE the rows stay where they are. The search for them would conflict with every other
transaction that enqueues.
"""

from functools import partial

from django.db import Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from ...broker import get_server, monotonic
from .. import sql, tables
from . import on_commit
from .operations import Row

_PAGE = 500
_KEPT = "{token}, {prefix}, {database}, {queue}, {group}, {body}, {is_change}, {place}, {sent}"
_COPY = (
    f"INSERT INTO {{table}} ({_KEPT}, {{called}}) "
    f"SELECT {_KEPT}, %s FROM {{table}} WHERE {{id}} = %s"
)
_FIND = "SELECT {id}, {token} FROM {table} WHERE {token} IN "
# PostgreSQL checks this before it reads the table. A transaction can set a level of its own.
_UNLESS_SERIALIZABLE = " AND current_setting('transaction_isolation') <> 'serializable'"
_DELETE = "DELETE FROM {table} WHERE {id} = %s"


def move_rows_at_commit(alias: str) -> None:
    """Make the connection's next commit move the rows of its transaction's ordered jobs."""
    database = connections[alias]
    level = str(database.settings_dict["OPTIONS"].get("isolation_level"))
    if database.vendor == "mysql" and level.lower() == "serializable":
        return
    # Django has no hook that runs before a commit, so this shadows the method for one call.
    vars(database).setdefault("commit", partial(_move_and_commit, database))


def _move_and_commit(database: BaseDatabaseWrapper) -> None:
    del vars(database)["commit"]
    try:
        rows = _rows_to_move(database.alias)
        for start in range(0, len(rows), _PAGE):
            _move(database, rows[start : start + _PAGE])
    except BaseException:
        # atomic() does this only for a DatabaseError. It then turns autocommit on, which commits.
        try:
            database.rollback()
        except Error:
            database.close()
        raise
    database.commit()


def _rows_to_move(alias: str) -> list[Row]:
    rows = list(on_commit.uncommitted(alias))
    # The other rows of a partition move too, so that a cancel stays behind its job's enqueue.
    partitions = {
        row.partition for row in rows if row.operation and row.operation.is_ordered_by_row
    }
    return [row for row in rows if row.partition in partitions]


def _move(database: BaseDatabaseWrapper, rows: list[Row]) -> None:
    render = partial(sql.render_sql, database.alias, tables.OutboxRow)
    queues = {row.token: row.operation.queue for row in rows if row.operation}
    find = f"{render(_FIND)}({', '.join(['%s'] * len(queues))})"
    if database.vendor == "postgresql":
        find += _UNLESS_SERIALIZABLE
    with database.cursor() as cursor:
        # A savepoint_rollback() may have removed some of the rows.
        cursor.execute(find, list(queues))
        found, server, now = sorted(cursor.fetchall()), get_server(), monotonic()
        copies = [
            (int(server.clock(queues[token]).not_before(now) * 1e6), row_id)
            for row_id, token in found
        ]
        # With a list of ids, MySQL might scan the table and wait for other transactions' rows.
        cursor.executemany(render(_COPY), copies)
        cursor.executemany(render(_DELETE), [(row_id,) for row_id, _ in found])
