"""The task that sends one message, and decides which failures are worth a retry."""

import logging
import re
import smtplib
from contextlib import suppress
from dataclasses import replace
from email.utils import parseaddr
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.mail.backends.base import BaseEmailBackend

from ..api.task import Task, delayed_task
from ..core import registry
from ..core.conf import get_config
from ..core.options.retry import Retry
from ..core.redaction.secrets import Secrets
from ..core.runtime_context import running_job
from ..core.text import class_name, counted
from ..exceptions import MailNotSent, MailRefused
from .messages import StoredMessage, unpack
from .real_backend import queueing_aliases

logger = logging.getLogger("django_delayq.mail")

# About three days, like a mail server's own queue: seven retries in the first hour, then hourly.
_RETRY = Retry(78, backoff=30, cap=3600)
_TEMPORARY_HTTP_STATUSES = (408, 425, 429)
_ANYMAIL_REFUSALS = ("failed", "invalid", "rejected")
_LINK = re.compile(r"""\w{1,20}://[^\s<>"']+""")


# A secret named "message" would also mask the "message" in a provider's JSON reply.
@delayed_task(name="django_delayq.mail.send", retry=_RETRY, secrets=["packed"])
def send(recipients: list[Any], packed: str, were_refused: bool = False) -> dict[str, Any] | None:
    """Send a packed message. If only some recipients were refused, return which."""
    message, real_backend = unpack(packed, recipients, is_final=were_refused)
    try:
        refused = _send_through(real_backend.create(), message)
    except Exception as error:
        # The error itself is not chained, since a server's reply may quote the message.
        kind = MailRefused if _is_permanent(error) else MailNotSent
        text = _without_content(f"{class_name(type(error))}: {error}", message)
        raise kind(text).with_traceback(error.__traceback__) from None
    if were_refused and len(refused) >= len(recipients):
        # Only someone whom the real backend added was accepted, and so it would go on for ever.
        raise MailRefused(f"The mail server again refused {counted(len(refused), 'recipient')}.")
    if refused:
        # The others have the message, so a retry of this job would send it to them twice.
        running = running_job.get()
        job = configured_send(running.about if running else None).enqueue(refused, packed, True)
        count = counted(len(refused), "recipient")
        logger.warning("The mail server refused %s of a message. Job %s takes over.", count, job.id)
        return {"refused": refused, "job": job.id}
    if refused := _refused_by_provider(message):
        logger.warning("The provider refused %s of a message.", counted(len(refused), "recipient"))
        return {"refused": refused}
    return None


def configured_send(about: str | None = None) -> Task[..., Any]:
    """The task with the settings' queue and concurrency, and the label of its jobs' object."""
    config = get_config()
    options = send.using(queue=config.email_queue)._options
    return send._with_options(replace(options, concurrency=config.email_concurrency, about=about))


registry.built_in[send.name] = lambda: configured_send()._options if queueing_aliases() else None


def _send_through(backend: BaseEmailBackend, message: StoredMessage) -> list[str]:
    """Send the message, and return those whom an SMTP server refused while taking others."""
    refused: list[str] = []
    try:
        backend.open()
        if isinstance(connection := getattr(backend, "connection", None), smtplib.SMTP):
            _collect_refusals(connection, refused)
        backend.send_messages([message])
    finally:
        # A failure to say goodbye must not make a sent message go out again.
        with suppress(Exception):
            backend.close()
    return refused


def _collect_refusals(connection: Any, refused: list[str]) -> None:
    """Keep what `sendmail` returns, which Django's backend discards."""
    sendmail = connection.sendmail

    def sendmail_and_collect(*args: Any, **kwargs: Any) -> Any:
        replies = sendmail(*args, **kwargs)
        refused.extend(parseaddr(address)[1] for address in replies)
        return replies

    connection.sendmail = sendmail_and_collect


def _refused_by_provider(message: StoredMessage) -> list[str]:
    statuses = getattr(getattr(message, "anymail_status", None), "recipients", {})
    return [address for address, each in statuses.items() if each.status in _ANYMAIL_REFUSALS]


def _is_permanent(error: Exception) -> bool:
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        return all(code >= 500 for code, _ in error.recipients.values())
    if isinstance(error, smtplib.SMTPResponseException):
        return error.smtp_code >= 500
    # Anymail's errors, which are recognized without importing it.
    if isinstance(status := getattr(error, "status_code", None), int):
        return 400 <= status < 500 and status not in _TEMPORARY_HTTP_STATUSES
    if type(error).__name__ == "AnymailRecipientsRefused":
        return True
    # A bad certificate is a ValueError too, but the server's owner can mend it.
    is_invalid = isinstance(error, ValueError | TypeError | ImproperlyConfigured)
    return is_invalid and not isinstance(error, OSError)


def _without_content(text: str, message: StoredMessage) -> str:
    """Mask the message's lines, links, long words and template data in an error's text."""
    bodies = [message.subject, message.body, *(content for content, _ in message.alternatives)]
    content = "\n".join(body for body in bodies if isinstance(body, str))
    data = [getattr(message, name, None) for name in ("merge_data", "merge_global_data")]
    secrets = Secrets({"secret": [content.splitlines(), _LINK.findall(content), data]})
    return secrets.hide_in_error(text)
