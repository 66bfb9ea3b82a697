"""Looks inside exception groups, such as `asyncio.TaskGroup` raises."""

from collections.abc import Iterator


def members(error: BaseException) -> list[BaseException]:
    """The errors in a group, at any depth. Any other error is its own only member."""
    return [path[-1] for path in paths(error)]


def paths(error: BaseException) -> Iterator[tuple[BaseException, ...]]:
    """Yield each member, preceded by the groups that hold it."""
    if not isinstance(error, BaseExceptionGroup):
        yield (error,)
        return
    for inner in error.exceptions:
        yield from ((error, *path) for path in paths(inner))
