"""Assembles each Lua script from its file and the shared pieces that its `Uses:` line names."""

import functools
import hashlib
import re
from importlib import resources
from typing import NamedTuple

_LUA = resources.files(__package__) / "lua"


class Script(NamedTuple):
    source: bytes
    sha: bytes


@functools.cache
def script(name: str) -> Script:
    def include(uses: re.Match[str]) -> str:
        return "\n".join(
            (_LUA / "lib" / f"{piece}.lua").read_text("utf-8") for piece in uses[1].split()
        )

    text = (_LUA / f"{name}.lua").read_text("utf-8")
    source = re.sub(r"^-- Uses: (.+)$", include, text, flags=re.MULTILINE).encode()
    return Script(source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode())
