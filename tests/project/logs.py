"""A structured log, and tasks that write to it."""

import json
import logging
from contextvars import Context

from django_delayq import delayed_task

logger = logging.getLogger("chatter")


class JsonFormatter(logging.Formatter):
    def format(self, record):
        return json.dumps({**vars(record), "message": record.getMessage()}, default=repr)


@delayed_task
def chatter():
    logger.warning("sync")
    Context().run(logger.warning, "outside")


@delayed_task
async def chatter_async():
    logger.warning("async")
