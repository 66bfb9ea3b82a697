"""Command-line flags that drop no value when they are repeated, and that read durations."""

from argparse import Action, ArgumentError, ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from typing import Any

from ..core.time_values import to_seconds
from ..exceptions import InvalidOption


class _Once(Action):
    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, flag: str | None = None
    ) -> None:
        given = vars(namespace).setdefault("given_flags", {})
        if self.dest in given and (earlier := given[self.dest]) != values:
            raise ArgumentError(self, f"given twice, as {earlier!r} and {values!r}. It takes one.")
        given[self.dest] = values
        setattr(namespace, self.dest, values)


class CommaSeparated(Action):
    """Makes `--queues a --queues b` the same as `--queues a,b`."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, flag: str | None = None
    ) -> None:
        earlier = getattr(namespace, self.dest)
        setattr(namespace, self.dest, values if earlier is None else f"{earlier},{values}")


def refuse_repeats(parser: ArgumentParser) -> ArgumentParser:
    """Makes the flags that are added afterwards refuse a second value. argparse keeps the last."""
    parser.register("action", None, _Once)
    return parser


def seconds(text: str) -> float:
    with suppress(ValueError):
        return float(text)
    try:
        return to_seconds(text, "it")
    except InvalidOption:
        raise ArgumentTypeError(
            f"{text!r} is no number of seconds, and no duration such as 5m."
        ) from None
