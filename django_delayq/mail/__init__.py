"""A mail backend that makes a job of each message. `EmailBackend` is its public interface."""

import inspect
import logging
import traceback
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import Any

from django.core.mail import EmailMessage, mail_admins

from ..api.current_job import current_job
from ..core import codec
from ..core.conf import get_config
from ..core.options.related_object import label_of
from ..exceptions import (
    BrokerError,
    ConfigurationError,
    MailNotSent,
    MailRefused,
    SerializationError,
)
from . import messages, sending
from .real_backend import QueueingBackend, RealBackend

__all__ = ["EmailBackend"]

logger = logging.getLogger("django_delayq.mail")

_REPORTING_CODE = (logging.Handler.handle.__code__, inspect.unwrap(mail_admins).__code__)
# What fail_silently covers. The last two reach the caller only if jobs run eagerly.
_SILENCED = (BrokerError, SerializationError, MailNotSent, MailRefused)


class EmailBackend(QueueingBackend):
    """Enqueues each message, for a worker to send through the project's real backend.

    Other keyword arguments, such as `username` or `host`, are for the real backend.
    """

    def __init__(
        self, fail_silently: bool = False, *, alias: str | None = None, **options: Any
    ) -> None:
        super().__init__()
        self.alias = alias
        self.fail_silently = fail_silently
        self._real = RealBackend.of(alias, options)

    def send_messages(self, email_messages: Iterable[EmailMessage]) -> int:
        """Enqueue the messages, and return how many. They commit with an open transaction."""
        addressed = [message for message in email_messages if message.recipients()]
        if not addressed:
            return 0
        if _is_error_report():
            return self._real.create(fail_silently=self.fail_silently).send_messages(addressed)
        # Check every message first, so that a call which raises has enqueued none.
        calls = []
        for message in addressed:
            about = getattr(message, "about", None)
            label = None if about is None else label_of(about)
            try:
                calls.append((label, self._job_arguments(message)))
            except SerializationError as error:
                self._fail(error)
        count = 0
        try:
            for label, alike in groupby(calls, itemgetter(0)):
                count += len(sending.configured_send(label).enqueue_many(call for _, call in alike))
        except _SILENCED as error:
            self._fail(error)
        return count

    def _job_arguments(self, message: EmailMessage) -> tuple[list[Any], str]:
        if isinstance(message, messages.StoredMessage) and current_job():
            raise ConfigurationError(
                f"The real mail backend, {self._real.path}, hands its messages back to "
                "django-delayq's, so none would ever be sent. Make it use one that sends them."
            )
        packed = messages.pack(message, self._real)
        self._real.check_addresses(message)
        arguments = messages.plain_addresses(message.recipients()), packed
        limit = get_config().max_payload
        try:
            codec.encode_call(arguments, {}, {}, limit)
        except codec.EncodeError:
            raise SerializationError(
                f"The message is too big to enqueue: once encoded it takes {len(packed):,} bytes, "
                f'and the limit is {limit:,}. Raise DELAYQ["MAX_PAYLOAD"] above that size, or '
                "send a link instead of the attachment."
            ) from None
        return arguments

    def _fail(self, error: Exception) -> None:
        if not self.fail_silently:
            raise error
        logger.error("A message was not sent, and fail_silently hid this error: %s", error)


def _is_error_report() -> bool:
    """Whether the caller is mail_admins() or a log handler, which only the stack can tell.

    Such mail is sent at once. As a job, it would roll back with the failure that it reports, need
    the queue whose trouble it may describe, and cause another report if it became a dead letter.
    """
    return any(frame.f_code in _REPORTING_CODE for frame, _ in traceback.walk_stack(None))
