"""Sets up Sentry's SDK in a worker, to write to the journal instead of to a server."""

import logging
import os

import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.transport import Transport

from tests.project.journal import note


class JournalTransport(Transport):
    """Like a slow network, it delivers only what it is waited for."""

    def __init__(self):
        super().__init__()
        self._events = []

    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            self._events.append(event)

    def flush(self, timeout, callback=None):
        while self._events:
            note("event", label=self._events.pop(0))


sentry_sdk.init(
    dsn="",
    transport=JournalTransport(),
    integrations=[LoggingIntegration(event_level=getattr(logging, os.environ["EVENT_LEVEL"]))],
)
