from tests.db.conftest import _no_atomic_task_puts_a_database_in_use, redis

__all__ = ["_no_atomic_task_puts_a_database_in_use", "redis"]
