"""Assembles each Lua script from its file and the shared pieces that `Uses:` lines name.

A piece, a file in lua/lib/, exports the names that it defines without `local`. Its other names stay
in a block of their own, since Lua allows no more than 200 local variables at once. So does an
exported name that the rest of the script never uses.

Redis creates a script's functions and constants again on every call, which can take longer than
the work. So a definition that nothing in the script refers to is left out. For the same reason, a
script may have further `Uses:` lines. Each begins a section with its own copy of those pieces,
which costs nothing if an earlier section returns.
"""

import functools
import hashlib
import re
from collections import Counter
from collections.abc import Collection
from importlib import resources
from typing import NamedTuple

from ...core import fields

_LUA = resources.files("django_delayq.broker") / "lua"
_USES = re.compile(r"^-- Uses: (.+)$", re.MULTILINE)
_SHARED = re.compile(r"^(?:function (\w+)|(\w+(?:, \w+)*) =)", re.MULTILINE)
_COMMENT = re.compile(r"^ *--.*\n", re.MULTILINE)
# A statement starts in the first column, where only its closing word or bracket may stand too.
_STATEMENT = re.compile(r"^(?!end\b|[)}])(?=\S)", re.MULTILINE)
_DEFINED = re.compile(r"(?:local )?(?:function (\w+)|(\w+) =)")
_NAME = re.compile(r"(?<!\w\.)\b\w++(?!')")  # but not a field's, or one that ends a string
# A function has its own allowance of local variables.
_SECTION = "do\nlocal reply = (function()\n{}end)()\nif reply then return reply end\nend\n"
_LUA_TYPES = {str: "string", int: "number"}
# The items of the tables that a piece writes as `{{name}}`.
_TABLES = {
    "extra_types": [f"{field.name} = '{_LUA_TYPES[field.type]}'" for field in fields.EXTRAS],
    "cleared_by_replay": [repr(field.name) for field in fields.EXTRAS if not field.survives_replay],
}


class Script(NamedTuple):
    source: bytes
    sha: bytes
    only_reads: bool

    @classmethod
    def of(cls, source: bytes) -> "Script":
        sha = hashlib.sha1(source, usedforsecurity=False).hexdigest().encode()
        return cls(source, sha, source.startswith(b"#!lua flags=no-writes"))


@functools.cache
def script(name: str) -> Script:
    head, uses, body, *sections = _USES.split((_LUA / f"{name}.lua").read_text("utf-8"))
    shared = _gather(uses, {})
    for names, code in zip(sections[::2], sections[1::2], strict=True):
        own = [piece for each, piece in _gather(names, dict(shared)).items() if each not in shared]
        body += _SECTION.format(_with_pieces(own, code))
    return Script.of(f"{head}{_with_pieces(shared.values(), body)}".encode())


def _with_pieces(pieces: Collection[list[str]], code: str) -> str:
    """Put what the code needs of the pieces in front of it."""
    needed = _needed_names(code, [each for piece in pieces for each in piece])
    texts = ["".join(each for each in piece if _defined_by(each) in needed) for piece in pieces]
    return _block(texts, code, set()) + code


def _gather(names: str, pieces: dict[str, list[str]]) -> dict[str, list[str]]:
    """Add each named piece's statements to `pieces`, after those of the pieces that it uses."""
    for name in names.split():
        if name not in pieces:
            text = (_LUA / "lib" / f"{name}.lua").read_text("utf-8")
            for table, items in _TABLES.items():
                text = text.replace(f"{{{table}}}", ", ".join(items))
            _gather(" ".join(_USES.findall(text)), pieces)
            pieces[name] = _STATEMENT.split(_COMMENT.sub("", text))
    return pieces


def _defined_by(statement: str) -> str:
    """Return the name that the statement defines, or "" if it must always be included."""
    match = _DEFINED.match(statement)
    return match[1] or match[2] if match else ""


def _needed_names(body: str, statements: list[str]) -> set[str]:
    definitions: dict[str, str] = {}
    for statement in statements:
        name = _defined_by(statement)
        definitions[name] = definitions.get(name, "") + statement
    needed, new = set(), {"", *_NAME.findall(_COMMENT.sub("", body))}
    while new:
        needed |= new
        new = {used for name in new for used in _NAME.findall(definitions.get(name, ""))} - needed
    return needed


def _block(pieces: list[str], rest: str, declared: set[str]) -> str:
    """Wrap pieces in a block, and declare outside it only the names that the `rest` uses.

    Each half of the pieces gets a block of its own, so a name is freed soon after its last use.
    """
    exported = ", ".join(map("".join, _SHARED.findall("".join(pieces)))).replace(",", "").split()
    names = [name for name in dict.fromkeys(exported) if name not in declared]
    uses = Counter(_NAME.findall(rest))
    # To create a function, Lua searches for each variable that it uses from the last declared.
    outer = sorted((name for name in names if name in uses), key=lambda name: uses[name])
    if len(pieces) == 1:
        inside = _declaration([name for name in names if name not in uses]) + pieces[0]
    else:
        first, second = pieces[: len(pieces) // 2], pieces[len(pieces) // 2 :]
        declared = declared.union(outer)
        inside = _block(first, "".join([*second, rest]), declared) + _block(second, rest, declared)
    return f"{_declaration(outer)}do\n{inside}end\n"


def _declaration(names: list[str]) -> str:
    return f"local {', '.join(names)}\n" if names else ""
