"""Real backends other than SMTP, for the settings to name."""

from types import SimpleNamespace

from django.core import mail
from django.core.mail.backends import locmem, smtp


class ProviderError(Exception):
    def __init__(self, status_code):
        super().__init__('{"message": "The sender is not verified."}')
        self.status_code = status_code


class Provider(locmem.EmailBackend):
    """Reports as Anymail does. A message's `esp_extra` says what the provider replies."""

    def send_messages(self, messages):
        for message in messages:
            reply = getattr(message, "esp_extra", {})
            if "status" in reply:
                raise ProviderError(reply["status"])
            statuses = {to: SimpleNamespace(status=reply.get(to, "sent")) for to in message.to}
            message.anymail_status = SimpleNamespace(recipients=statuses)
        return super().send_messages(messages)


class Wrapper(locmem.EmailBackend):
    def send_messages(self, messages):
        return mail.get_connection().send_messages(messages)


class Redirecting(smtp.EmailBackend):
    """Keeps a staging site's mail from the customers."""

    def send_messages(self, messages):
        for message in messages:
            message.to, message.cc = ["qa@shop.example", "dev@shop.example"], []
        return super().send_messages(messages)


class Archiving(smtp.EmailBackend):
    """Sends a new message, with one recipient more."""

    def send_messages(self, messages):
        archive = "archive@shop.example"
        copies = [mail.EmailMessage(to=[*each.recipients(), archive]) for each in messages]
        return super().send_messages(copies)
