"""Threads without which a process would only seem to be working."""

import logging
import os
import threading
from collections.abc import Callable

logger = logging.getLogger("django_delayq.worker")


def vital_thread(name: str, target: Callable[[], object]) -> threading.Thread:
    """Start a thread. If it fails the process ends, so that its jobs go to one that works."""

    def run() -> None:
        try:
            target()
        except BaseException:
            logger.critical("The thread %s failed, so this process ends.", name, exc_info=True)
            os._exit(os.EX_SOFTWARE)

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread
