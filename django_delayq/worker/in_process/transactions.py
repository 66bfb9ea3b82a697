"""Lets jobs behave inside a TestCase's transaction as if it were not there.

An atomic() block with only the TestCase's blocks around it would commit in production. So at its
end this package's on_commit() hooks run, and inside a task all hooks do.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any
from unittest import mock

from django.db import connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from ...core.conf import get_config
from ...db.outbox import on_commit
from ...exceptions import DelayQError, OpenTransaction

_FAILED_TRANSACTION = 3  # libpq's state

# The connections on which a task, or a receiver of a job's signal, is running.
_in_task: list[BaseDatabaseWrapper] = []

_patches = ExitStack()
_users = 0


@contextmanager
def emulating_commits() -> Iterator[None]:
    """Counts its users, since eager mode may go on or off in the middle of a simulation."""
    global _users
    if not _users:
        _patches.enter_context(_patching_django())
    _users += 1
    try:
        yield
    finally:
        _users -= 1
        if not _users:
            _patches.close()


@contextmanager
def _patching_django() -> Iterator[None]:
    leave, register = transaction.Atomic.__exit__, BaseDatabaseWrapper.on_commit

    def leave_and_commit(block: Any, *error: Any) -> None:
        leave(block, *error)
        if not block._from_testcase:
            _run_hooks(transaction.get_connection(block.using))

    def on_commit_or_now(database: BaseDatabaseWrapper, func: Any, robust: bool = False) -> None:
        register(database, func, robust)
        _run_hooks(database)

    with (
        mock.patch.object(transaction.Atomic, "__exit__", leave_and_commit),
        mock.patch.object(BaseDatabaseWrapper, "on_commit", on_commit_or_now),
    ):
        yield


def open_aliases() -> list[str]:
    """The databases on which the test has opened an atomic() block of its own."""
    return [alias for alias in connections if on_commit.in_transaction(alias)]


def has_unrun_hooks() -> bool:
    return any(database.run_on_commit for database in _wrapped())


@contextmanager
def as_in_a_worker() -> Iterator[None]:
    """Run a task as in autocommit: its writes survive an error, unless the transaction broke."""
    with ExitStack() as stack:
        for database in _wrapped():
            stack.enter_context(_task_savepoint(database))
        yield


@contextmanager
def _task_savepoint(database: BaseDatabaseWrapper) -> Iterator[None]:
    database.validate_no_broken_transaction()
    savepoint: Any = transaction.atomic(database.alias)
    savepoint._from_testcase = True
    with _uncounted_if_eager(database):
        savepoint.__enter__()
    hooks_of_test, database.run_on_commit = database.run_on_commit, []
    _in_task.append(database)
    try:
        yield
    finally:
        _in_task.remove(database)
        left_open = database.atomic_blocks[-1] is not savepoint
        while database.atomic_blocks[-1] is not savepoint:
            database.atomic_blocks[-1].__exit__(OpenTransaction, None, None)
        database.needs_rollback = is_broken = _is_broken(database)
        with _uncounted_if_eager(database):
            savepoint.__exit__(None, None, None)
        database.run_on_commit = hooks_of_test
    if left_open:
        raise OpenTransaction(
            f"The task left a transaction open on the database {database.alias!r}, which was "
            "rolled back. Use `with transaction.atomic():`."
        )
    if is_broken:
        raise DelayQError(
            f"The task caught an error of the database {database.alias!r}, which in a TestCase "
            "undoes its writes. Put what may fail in an atomic() of its own, or use a "
            "TransactionTestCase."
        )


@contextmanager
def rolled_back(alias: str) -> Iterator[None]:
    """Undo a block's writes, as a TestCase undoes a test's."""
    database = connections[alias]
    block: Any = transaction.atomic(alias)
    block._from_testcase = True
    with ExitStack() as stack:
        if not database.in_atomic_block:
            # A TransactionTestCase expects every on_commit() hook to run.
            _in_task.append(database)
            stack.callback(_in_task.remove, database)
        stack.enter_context(block)
        yield
        transaction.set_rollback(True, alias)


@contextmanager
def uncounted(database: BaseDatabaseWrapper) -> Iterator[None]:
    """Keep a block's queries out of assertNumQueries()."""
    log, database.queries_log = database.queries_log, type(database.queries_log)()
    try:
        yield
    finally:
        database.queries_log = log


def _uncounted_if_eager(database: BaseDatabaseWrapper) -> AbstractContextManager[None]:
    """In eager mode, only the caller's and the tasks' queries count."""
    return uncounted(database) if get_config().eager else nullcontext()


def _wrapped() -> list[BaseDatabaseWrapper]:
    return list(filter(on_commit.is_only_in_test_case, connections.all(initialized_only=True)))


def _is_broken(database: BaseDatabaseWrapper) -> bool:
    return database.needs_rollback or (
        database.vendor == "postgresql"
        and database.connection.info.transaction_status == _FAILED_TRANSACTION
    )


def _run_hooks(database: BaseDatabaseWrapper) -> None:
    if database.needs_rollback or not on_commit.is_only_in_test_case(database):
        return
    due: list[Any] = []
    entries, database.run_on_commit = database.run_on_commit, []
    for entry in entries:
        is_due = database in _in_task or isinstance(entry[1], on_commit.CommitHook)
        (due if is_due else database.run_on_commit).append(entry)
    for _, hook, is_robust in due:
        _call(hook, is_robust)


def _call(hook: Callable[[], object], is_robust: bool) -> None:
    try:
        hook()
    except Exception:
        if not is_robust:
            raise
        logging.getLogger("django.db.backends.base").exception("%r failed in on_commit().", hook)
