"""Lets the jobs of ordered tasks start, once Redis is known to lack none that come before them."""

from .connection.client import ScriptRunner


def mark_synced(
    runner: ScriptRunner, queue: str, generation: str, began: int, lacks_from: int | None
) -> None:
    """Say that Redis has what committed before `began`, up to the call at `lacks_from`.

    Both are in microseconds. It counts only while the queue is still in `generation`.
    """
    lacks = "-" if lacks_from is None else lacks_from // 1000
    runner.run("mark_synced", queue, generation, began // 1000, lacks)
