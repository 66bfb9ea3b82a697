"""Turns an EmailMessage into one string for a job, and back.

It is stored field by field, since a backend for a provider's API reads the fields and not the MIME
text. The string is compressed JSON, which no log of queries or of Redis commands can give away at
a glance, and which is quick to mask.
"""

import email
import email.policy
import sys
import zlib
from collections.abc import Iterable, Iterator
from email.message import EmailMessage as MIMEMessage
from email.message import Message, MIMEPart
from email.mime.base import MIMEBase
from typing import Any

from django.core.mail import (
    EmailAlternative,
    EmailAttachment,
    EmailMessage,
    EmailMultiAlternatives,
)
from django.utils.encoding import force_str
from django.utils.http import urlsafe_base64_decode, urlsafe_base64_encode

from ..core import codec
from ..exceptions import SerializationError
from .real_backend import RealBackend

_ADDRESS_LISTS = ("to", "cc", "bcc", "reply_to")
_NOT_CARRIED = ("about", "connection", "anymail_status")
_ANYMAIL_ATTRIBUTES = (
    *("envelope_sender", "esp_extra", "metadata", "send_at", "tags", "template_id"),
    *("merge_data", "merge_global_data", "merge_headers", "merge_metadata"),
    *("track_clicks", "track_opens"),
)
# Django makes these up each time that it renders a message.
_GENERATED_HEADERS = ("Date", "Message-ID")
_RENDERING_METHODS = [
    name
    for name in dir(EmailMultiAlternatives)
    if name == "message" or name.startswith(("_add_", "_create_", "_idna_", "_set_"))
]
# Writes parsed headers as they were, which a signature may depend on.
_VERBATIM = email.policy.default.clone(refold_source="none")


class StoredMessage(EmailMultiAlternatives):
    """A message as the worker hands it to the real backend."""

    _envelope: list[Any]
    _addressees: list[Any] | None  # `to`, `cc` and `bcc` as stored; None if the envelope is final
    _generated_headers: dict[str, str]
    _rendered: bytes | None  # only if the original's class rendered it in a way of its own

    def recipients(self) -> list[str]:
        """Those who have yet to get the message, whoever its headers name."""
        # The real backend may have changed the addresses, as to keep mail from a staging site.
        addressees = super().recipients()
        return list(self._envelope) if self._addressees in (None, addressees) else addressees

    def message(self, **options: Any) -> Any:
        if self._rendered is not None:
            policy = options.get("policy", _VERBATIM).clone(refold_source="none")
            return email.message_from_bytes(self._rendered, _RenderedMessage, policy=policy)
        mime = super().message(**options)
        given = {name.lower() for name in self.extra_headers}
        for name, value in self._generated_headers.items():
            if name.lower() not in given:
                mime.replace_header(name, value)
        return mime


class _RenderedMessage(MIMEMessage):
    def as_bytes(self, unixfrom: bool = False, policy: Any = None, linesep: str = "") -> bytes:
        """Also takes `linesep`, which the backends of Django 5.2 pass."""
        policy = policy or self.policy
        return super().as_bytes(unixfrom, policy.clone(linesep=linesep or policy.linesep))


class _ParsedMIMEBase(MIMEBase):
    """A MIMEBase that the parser can create: empty, with no headers of its own."""

    def __init__(self, policy: Any = email.policy.compat32) -> None:
        Message.__init__(self, policy)


def pack(message: EmailMessage, backend: RealBackend) -> str:
    """Encode a message and its backend. Raises Django's own error for a bad header."""
    mime = message.message()
    # Some mistakes show only when the message is written out.
    rendered = mime.as_bytes()
    fields = _fields(message)
    stored = {
        "backend": [backend.alias, backend.overrides],
        "fields": dict(_other_attributes(message, backend, fields)) | fields,
        "generated": {name: str(mime[name]) for name in _GENERATED_HEADERS if name in mime},
        "rendered": rendered if _renders_itself(message) else None,
    }
    for name, value in backend.overrides.items():
        _require_carried(value, f"The mail connection's option {name!r}")
    return urlsafe_base64_encode(zlib.compress(_require_carried(stored, "The message")))


def unpack(
    packed: str, recipients: list[Any], *, is_final: bool = False
) -> tuple[StoredMessage, RealBackend]:
    """Decode a message for `recipients`. If they are final, the real backend cannot change them."""
    stored = codec.decode(zlib.decompress(urlsafe_base64_decode(packed)))
    fields, message = stored["fields"], StoredMessage()
    vars(message).update(fields)
    message.alternatives = [EmailAlternative(*each) for each in fields["alternatives"]]
    message.attachments = [_unpack_attachment(each) for each in fields["attachments"]]
    message._envelope = recipients
    message._addressees = None if is_final else EmailMessage.recipients(message)
    message._generated_headers = stored["generated"]
    message._rendered = stored["rendered"]
    return message, RealBackend(*stored["backend"])


def plain_addresses(addresses: Iterable[object]) -> list[Any]:
    # Django 5.2 also takes a (name, address) pair.
    return [each if type(each) is tuple else _text(each) for each in addresses]


def _fields(message: EmailMessage) -> dict[str, Any]:
    alternatives = message.alternatives if isinstance(message, EmailMultiAlternatives) else ()
    return {
        "subject": _text(message.subject),
        "body": _content(message.body),
        "from_email": _text(message.from_email),
        **{name: plain_addresses(getattr(message, name) or ()) for name in _ADDRESS_LISTS},
        "extra_headers": {str(name): _text(value) for name, value in message.extra_headers.items()},
        "content_subtype": message.content_subtype,
        "encoding": _text(message.encoding),
        "alternatives": [[_content(content), mimetype] for content, mimetype in alternatives],
        "attachments": [_pack_attachment(each) for each in message.attachments],
    }


def _other_attributes(
    message: EmailMessage, backend: RealBackend, fields: Iterable[str]
) -> Iterator[tuple[str, object]]:
    """The attributes that a project or a subclass has added, such as Anymail's `tags`."""
    subclasses = _subclasses(message)
    attributes: dict[str, object] = {}
    for owner in (*reversed(subclasses), message):
        attributes.update(vars(owner))
    # These may be properties.
    attributes |= {name: getattr(message, name) for name in attributes.keys() & _ANYMAIL_ATTRIBUTES}
    # Django's backends read no such attribute, and a subclass may keep a request or a user for
    # its own use. Anywhere else, leaving an attribute out could change what is sent.
    is_for_backend = not subclasses and not backend.path.startswith("django.core.mail.")
    for name, value in attributes.items():
        # This also skips the class that Anymail uses to mean "unset".
        if name.startswith("_") or name in _NOT_CARRIED or name in fields or callable(value):
            continue
        try:
            _require_carried(value, f"The message's attribute {name!r}")
        except SerializationError:
            if is_for_backend or name in _ANYMAIL_ATTRIBUTES:
                raise
        else:
            yield name, value


def _renders_itself(message: EmailMessage) -> bool:
    """Whether the message overrides how Django renders it, as one that signs itself does."""
    owners = message, *_subclasses(message)
    return any(name in vars(owner) for owner in owners for name in _RENDERING_METHODS)


def _subclasses(message: EmailMessage) -> list[type]:
    """The message's class and its bases, apart from Django's own."""
    return [cls for cls in type(message).__mro__ if cls not in EmailMultiAlternatives.__mro__]


def _pack_attachment(attachment: Any) -> object:
    if isinstance(attachment, Message):
        return {"mime": attachment.as_bytes(), "is_legacy": isinstance(attachment, MIMEBase)}
    filename, content, *mimetype = attachment
    return [_text(filename), _content(content), *(mimetype or [None])]


def _unpack_attachment(stored: Any) -> Any:
    if isinstance(stored, list):
        return EmailAttachment(*stored)
    if stored["is_legacy"]:
        return email.message_from_bytes(stored["mime"], _ParsedMIMEBase)
    return email.message_from_bytes(stored["mime"], MIMEPart, policy=_VERBATIM)  # type: ignore[arg-type]


def _content(content: object) -> object:
    if isinstance(content, EmailMessage):
        content = content.message()
    if isinstance(content, Message):
        return content.as_bytes()
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    return _text(content)


def _text(value: object) -> object:
    """Evaluate a lazy string or an `Address`. None, numbers and dates stay as they are."""
    text = force_str(value, strings_only=True)
    return str.__str__(text) if isinstance(text, str) else text


def _require_carried(value: object, name: str) -> bytes:
    try:
        return codec.encode(value, sys.maxsize)
    except codec.EncodeError as error:
        raise SerializationError(f"{name} {error}") from None
