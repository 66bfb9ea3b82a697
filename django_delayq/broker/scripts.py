"""Assembles each Lua script from its file and the shared pieces that `Uses:` lines name.

A piece shares the names that it defines without `local`. Its others stay in a block of their own,
since Lua allows a script no more than 200 local variables at once.
"""

import functools
import hashlib
import re
from importlib import resources
from typing import NamedTuple

_LUA = resources.files(__package__) / "lua"
_USES = re.compile(r"^-- Uses: (.+)$", re.MULTILINE)
_SHARED = re.compile(r"^(?:function (\w+)|(\w+(?:, \w+)*) =)", re.MULTILINE)


class Script(NamedTuple):
    source: bytes
    sha: bytes


@functools.cache
def script(name: str) -> Script:
    included = set()

    def include(pieces: str) -> str:
        return "".join(map(include_once, pieces.split()))

    def include_once(piece: str) -> str:
        if piece in included:
            return ""
        included.add(piece)
        text = (_LUA / "lib" / f"{piece}.lua").read_text("utf-8")
        shared = ", ".join(map("".join, _SHARED.findall(text)))
        return f"{include(' '.join(_USES.findall(text)))}local {shared}\ndo\n{text}end\n"

    text = (_LUA / f"{name}.lua").read_text("utf-8")
    source = _USES.sub(lambda uses: include(uses[1]), text).encode()
    return Script(source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode())
