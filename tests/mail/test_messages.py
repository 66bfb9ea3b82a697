"""What arrives through the queue equals what Django sends directly."""

import os
import re
from datetime import UTC, datetime
from email import message_from_bytes, policy
from email.headerregistry import Address
from email.message import MIMEPart
from email.mime.image import MIMEImage
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText

import django
import pytest
from django.core import mail
from django.core.mail import EmailMessage, EmailMultiAlternatives
from django.utils import translation
from django.utils.safestring import mark_safe
from django.utils.translation import gettext_lazy

from django_delayq import SerializationError
from tests.mail.conftest import SMTP

BINARY = bytes(range(256)) * 8
TO = ["ann@example.com"]


def letter(cls=EmailMultiAlternatives, attach=(), **attributes):
    message = cls("Your order", "Thank you.\n.\nFrom us\n", to=TO)
    for attachment in attach:
        message.attach(*attachment)
    vars(message).update(attributes)
    return message


def with_alternatives():
    message = letter(attach=[("a.pdf", BINARY)])
    message.attach_alternative(mark_safe(f"<p>Grüße {'long ' * 400}</p>"), "text/html")
    message.attach_alternative("BEGIN:VCALENDAR\r\nEND:VCALENDAR\r\n", "text/calendar")
    return message


def legacy_image():
    image = MIMEImage(BINARY, "png")
    image["Content-ID"] = "<logo>"
    image.add_header("Content-Disposition", "inline", filename="логотип.png")
    return image


def legacy_multipart():
    return MIMEMultipart("related", None, [MIMEText("<p>Ü</p>", "html", "utf-8"), legacy_image()])


def modern_image():
    image = MIMEPart()
    image.set_content(BINARY, "image", "png", disposition="inline", cid="<logo>", filename="ü.png")
    return image


def forwarded():
    headers = {"Date": "Fri, 09 Nov 2001 01:08:47 -0000", "Message-ID": "<old@example.com>"}
    return EmailMessage("Grüße " * 20, "Schön.", "Jörg <j@example.com>", TO, headers=headers)


class HTMLMessage(EmailMessage):
    content_subtype = "html"

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.request = object()


class RelatedMessage(EmailMultiAlternatives):
    mixed_subtype = "related"


class SignedMessage(EmailMessage):
    def message(self, **options):
        mime = super().message(**options)
        mime["X-Signature"] = " ".join(["0123456789abcdef"] * 12)
        return mime


class ArchivedMessage(EmailMessage):
    def recipients(self):
        return [*super().recipients(), "archive@shop.example"]


MESSAGES = {
    "plain": letter,
    "empty": lambda: EmailMessage(to=TO),
    "alternatives": with_alternatives,
    "attachments": lambda: letter(
        attach=[
            ("Rechnung für März.pdf", BINARY),
            ("notes.txt", "一\r\n二\n"),
            ("not text.txt", BINARY),
            (None, bytearray(b"\x00\xff"), "application/x-raw"),
            ("empty.csv", ""),
        ]
    ),
    "inline image": lambda: letter(attach=[(legacy_image(),)]),
    "nested parts": lambda: letter(attach=[(legacy_multipart(),)]),
    "attached messages": lambda: letter(
        attach=[
            (f"{number}.eml", content, "message/rfc822")
            for number, content in enumerate(
                [forwarded(), forwarded().message(), forwarded().message().as_bytes()]
            )
        ]
    ),
    "addresses": lambda: letter(
        from_email='"Shop, Inc." <shop@bücher.example>',
        to=["Jörg Müller <joerg@bücher.example>", Address("Ann", "ann", "example.com")],
        cc=["王小明 <wang@例子.example>"],
        bcc=["hidden@example.com", ""],
        reply_to=["help@shop.example", "Sales <sales@shop.example>"],
    ),
    "only bcc": lambda: letter(to=[], bcc=TO),
    "headers": lambda: letter(
        extra_headers={
            "From": "Shown <shown@shop.example>",
            "To": "list@shop.example",
            "List-Unsubscribe": "<https://shop.example/stop>",
            "X-Note": gettext_lazy("Yes"),
            "message-id": "<mine@shop.example>",
        }
    ),
    "lazy text": lambda: letter(subject=gettext_lazy("Password reset")),
    "other charset": lambda: letter(encoding="iso-8859-1", subject="Grüße", body="Schön"),
    "content_subtype": lambda: letter(content_subtype="html"),
    "subclass with attributes": lambda: letter(HTMLMessage),
    "subclass that renders": lambda: letter(SignedMessage, [("a.pdf", BINARY)], body="Grüße"),
    "subclass with recipients": lambda: letter(ArchivedMessage),
}
if django.VERSION >= (6, 0):
    MESSAGES["MIMEPart"] = lambda: letter(attach=[(modern_image(),)])
    MESSAGES["lazy body"] = lambda: letter(body=gettext_lazy("Password reset"))
else:
    MESSAGES["mixed_subtype"] = lambda: letter(RelatedMessage, [(legacy_image(),)])
    MESSAGES["address pair"] = lambda: letter(bcc=[("Bob", "bob@example.com")])


def as_sent(envelope):
    """The envelope and the bytes, without what Django makes up for each rendering."""
    made_up = rb"={15}\d+==|^Date: .* 20[2-9]\d .*|^Message-ID:\s+<\d+\..*"
    return envelope.mail_from, envelope.rcpt_tos, re.sub(made_up, b"", envelope.content, flags=re.M)


@pytest.mark.parametrize("name", MESSAGES)
def test_a_message_arrives_as_django_would_have_sent_it(smtp, delayq, name):
    with translation.override("de"):
        mail.get_connection(SMTP).send_messages([MESSAGES[name]()])
        assert MESSAGES[name]().send() == 1
    assert len(smtp.received) == 1

    delayq.run()

    direct, queued = smtp.received
    assert as_sent(queued) == as_sent(direct)


@pytest.mark.parametrize("cls", [EmailMessage, SignedMessage])
def test_every_attempt_has_the_date_and_message_id_of_the_call(smtp, delayq, cls):
    delayq.start_at(called_at := datetime(2031, 5, 1, 12, tzinfo=UTC))
    smtp.refusals["DATA"] = "451 Try later"
    letter(cls).send()

    with delayq.allow_failures():
        delayq.advance(minutes=2)

    offered = [message_from_bytes(each, policy=policy.default) for each in smtp.offered]
    assert len(offered) == 3
    assert len({each["Message-ID"] for each in offered}) == 1
    assert {each["Date"].datetime.replace(tzinfo=UTC) for each in offered} == {called_at}


def test_a_message_may_be_changed_and_sent_again(smtp, delayq):
    message = letter()
    message.send()
    message.to = ["bob@example.com"]
    message.send()

    delayq.run()

    assert smtp.recipients() == [TO, ["bob@example.com"]]
    assert len({message_from_bytes(each)["Message-ID"] for each in smtp.offered}) == 2


@pytest.mark.parametrize("fail_silently", [False, True])
@pytest.mark.parametrize(
    "attributes",
    [
        {"subject": "Hi\nBcc: eve@example.com"},
        {"extra_headers": {"X-Note": "a\r\nb"}},
        {"bcc": ["eve@example.com>\nDATA"]},
        {"bcc": ["one@example.com, two@example.com"]},
    ],
)
def test_a_bad_header_or_address_raises_at_the_call(smtp, delayq, attributes, fail_silently):
    connection = mail.get_connection(fail_silently=fail_silently)

    with pytest.raises(ValueError, match=r"newlines|linefeed|Invalid address"):
        connection.send_messages([letter(), letter(**attributes)])

    assert delayq.jobs() == []


def test_a_message_over_the_limit_is_an_error_at_the_call(smtp, delayq):
    fits, too_big = (letter(attach=[("a.zip", os.urandom(size))]) for size in (700_000, 800_000))

    with pytest.raises(SerializationError, match=r"message is too big.*1,048,576.*MAX_PAYLOAD"):
        mail.get_connection().send_messages([fits, too_big])
    assert delayq.jobs() == []

    assert fits.send() == 1


def test_fail_silently_logs_a_message_over_the_limit_and_sends_the_rest(smtp, delayq, caplog):
    too_big = letter(attach=[("a.zip", os.urandom(800_000))])

    assert mail.get_connection(fail_silently=True).send_messages([too_big, letter()]) == 1

    assert "too big" in caplog.text
    assert len(delayq.jobs()) == 1


@pytest.fixture
def provider(stopped_smtp, configure):
    configure(EMAIL_BACKEND="tests.mail.providers.Provider")


def test_a_providers_backend_gets_the_fields_and_the_extra_attributes(provider, delayq):
    class Tagged(EmailMultiAlternatives):
        tags = ["receipt"]
        track_opens = property(lambda self: False)

    extras = {"send_at": datetime(2031, 5, 1, tzinfo=UTC), "merge_data": {TO[0]: {"n": 1}}}
    message = letter(Tagged, [("a.pdf", BINARY)], template_id=7, metadata=type, **extras)
    message.attach_alternative("<p>Hi</p>", "text/html")
    message.send()

    delayq.run()

    [sent] = mail.outbox
    for name in ("to", "body", "alternatives", "attachments", "tags", "track_opens", *extras):
        assert getattr(sent, name) == getattr(message, name)
    assert sent.template_id == 7
    # Some providers refuse a Date or a Message-ID, and Anymail's "unset" is a class.
    assert sent.extra_headers == {}
    assert not hasattr(sent, "metadata")


@pytest.mark.parametrize(("cls", "name"), [(HTMLMessage, "merge_data"), (EmailMessage, "options")])
def test_an_attribute_for_the_provider_is_never_dropped_in_silence(provider, delayq, cls, name):
    with pytest.raises(SerializationError, match=f"attribute '{name}' contains a value of type"):
        letter(cls, **{name: {"user": object()}}).send()
