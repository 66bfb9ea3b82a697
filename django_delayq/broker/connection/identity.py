"""Identifies this installation with each write, so that Redis can refuse any other's."""

import hashlib
import threading
from collections.abc import Callable
from typing import ClassVar

from django.conf import settings

# These scripts are flagged as writes, but any installation may run them.
OPEN_TO_ALL = frozenset({"read_clock", "manage_ownership", "try_commands"})


_refreshing = threading.local()


class Identity:
    """The installation's `token`, which is "-" until the process has asked its database.

    A process that makes no query never asks. Redis accepts its `route`, a hash of its database
    settings, if a process with the token has sent the same route.
    """

    # Asks the database for the token. The app sets it, since the broker knows nothing of the ORM.
    on_refusal: ClassVar[Callable[[], None]]

    def __init__(self) -> None:
        self.token = "-"
        places = sorted(
            f"{database.get('HOST') or ''} {database.get('PORT') or ''} {database.get('NAME')}"
            for database in settings.DATABASES.values()
        )
        text = "\n".join(places).encode(errors="surrogateescape")
        self.route = "route:" + hashlib.sha256(text).hexdigest()[:12]

    def refresh(self) -> bool:
        """Reload the token after a refused write. Returns False if called within a refresh."""
        if getattr(_refreshing, "is_under_way", False):
            return False
        _refreshing.is_under_way = True
        try:
            Identity.on_refusal()
        finally:
            _refreshing.is_under_way = False
        return True
