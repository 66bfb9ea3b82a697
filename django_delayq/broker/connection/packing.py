"""Lets hiredis pack commands by itself, where it is installed."""

from typing import Any

from redis.utils import HIREDIS_AVAILABLE

OPTIONS: dict[str, Any] = {}

if HIREDIS_AVAILABLE:
    from hiredis import pack_command

    class _Packer:
        """redis-py's own first looks at each argument in Python, for types that we never send."""

        @staticmethod
        def pack(*arguments: Any) -> list[bytes]:
            return [pack_command(arguments)]

    OPTIONS["command_packer"] = _Packer
