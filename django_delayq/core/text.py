"""Text helpers for error messages, log lines and stored strings."""

import difflib
import re
import traceback
from collections.abc import Iterable
from inspect import Parameter, Signature

from django.db import DatabaseError

from ..exceptions import STORED_NAMES, DelayQError

WHY_NO_JOB = (
    "was never committed, or it finished and neither its result nor its record is kept any more."
)

_NO_TABLE = re.compile(
    r"no such .*django_delayq_|django_delayq_.* (does not exist|doesn't exist|has no column)"
)
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def closest(wrong: object, known: Iterable[str]) -> str | None:
    by_lower = {name.lower(): name for name in sorted(known)}
    close = difflib.get_close_matches(wrong.lower(), by_lower, 1) if isinstance(wrong, str) else []
    return by_lower[close[0]] if close else None


def suggest(wrong: object, known: Iterable[str]) -> str:
    """A "Did you mean" sentence with the closest of `known`, or else a list of them all."""
    names = sorted(known)
    if name := closest(wrong, names):
        return f"Did you mean {name!r}?"
    return f"Choose from {', '.join(map(repr, names))}."


def storable(text: str, limit: int) -> str:
    """Makes text safe for any database: no NUL, no lone surrogate, at most `limit` characters."""
    if len(text) > limit:
        # Both ends are kept, since a traceback says most at its end.
        gap = f" [... cut from {len(text):,} characters ...] "
        half = (limit - len(gap)) // 2
        text = text[:half] + gap + text[-half:]
    return _UNSTORABLE.sub("\ufffd", text)


def as_text(encoded: bytes) -> str:
    """Decodes stored bytes, escaping any that are not valid text, as in a malformed job."""
    return encoded.decode(errors="backslashreplace").replace("\x00", "\\x00")


def lacks_table(error: Exception) -> bool:
    return isinstance(error, DatabaseError) and bool(_NO_TABLE.search(str(error)))


def migrate_hint() -> str:
    """What to do about a missing table. Inside a migration, ours have only not had their turn."""
    from django.db.migrations.loader import MigrationLoader

    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_qualname == "Migration.apply":
            for latest in MigrationLoader(None).graph.leaf_nodes("django_delayq"):
                migration = frame.f_locals["self"]
                return f"Add {latest} to the dependencies of the migration {migration}."
    return "Has `manage.py migrate` been run?"


def describe_error(error: Exception) -> str:
    """The error in one line."""
    if isinstance(error, DelayQError):
        return str(error)
    text = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    return f"{text}. {migrate_hint()}" if lacks_table(error) else text


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def class_name(cls: type) -> str:
    if cls.__module__ == "builtins":
        return cls.__qualname__
    return STORED_NAMES.get(cls) or f"{cls.__module__}.{cls.__qualname__}"


def import_path(name: str) -> str:
    """The import path of the class for which `class_name` returned this name."""
    for cls, stored in STORED_NAMES.items():
        if stored == name:
            return f"{cls.__module__}.{cls.__qualname__}"
    return name if "." in name else f"builtins.{name}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.1f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.0f} h"


def describe_parameters(signature: Signature) -> str:
    """A signature without its annotations and its defaults, which may be secrets."""
    parameters = [
        Parameter(each.name, each.kind, default=each.empty if each.default is each.empty else ...)
        for each in signature.parameters.values()
    ]
    return str(Signature(parameters)).replace("=Ellipsis", "=…")
