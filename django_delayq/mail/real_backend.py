"""Finds and creates the project's real mail backend, which the settings name."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import django
from django.conf import settings
from django.core import mail
from django.core.checks import CheckMessage, Error
from django.core.mail.backends import smtp
from django.core.mail.backends.base import BaseEmailBackend
from django.utils.module_loading import import_string

from ..core import registry
from ..core.conf import SMTP_BACKEND, read_config
from ..exceptions import ConfigurationError, InvalidOption

# Django sets none, and a silent server would then hold a thread until the job's timeout.
_SMTP_TIMEOUT = 120


class QueueingBackend(BaseEmailBackend):
    """The base of `EmailBackend`, which cannot be its own real backend."""


class RealBackend(NamedTuple):
    """What a job stores of its backend. The settings, and so their passwords, are read at use."""

    alias: str | None  # in MAILERS, or "default" for EMAIL_BACKEND; None if neither chose us
    overrides: dict[str, Any]  # the caller's own options, such as `username`

    @classmethod
    def of(cls, alias: str | None, options: Mapping[str, Any]) -> "RealBackend":
        configured = _mailers().get(alias, {}).get("OPTIONS", {})
        overrides = {
            name: value
            for name, value in options.items()
            if value is not None and value != configured.get(name)
        }
        is_setting = not _mailers() and queueing_aliases()
        return cls("default" if is_setting else alias, overrides)

    @property
    def path(self) -> str:
        mailer = self._mailer()
        # The project may have stopped queueing this mailer's mail while the job waited.
        if mailer and not _is_queueing(own := mailer.get("BACKEND", SMTP_BACKEND)):
            return str(own)
        return str(self._options().get("backend") or read_config()[0].email_backend)

    def load_class(self) -> type[BaseEmailBackend]:
        is_option = "backend" in self._options()
        setting = 'The mailer\'s option "backend"' if is_option else 'DELAYQ["EMAIL_BACKEND"]'
        advice = f"Name the backend that sends the mail, such as {SMTP_BACKEND!r}."
        try:
            backend_class: type[BaseEmailBackend] = import_string(self.path)
        except ImportError as error:
            raise ConfigurationError(f"{setting} cannot be imported: {error}. {advice}") from error
        if _is_queueing(self.path):
            raise ConfigurationError(
                f"{setting} is {self.path!r}, which would only enqueue the mail again. {advice}"
            )
        return backend_class

    def create(self, *, fail_silently: bool = False) -> BaseEmailBackend:
        backend_class, options = self.load_class(), self._options()
        options.pop("backend", None)
        options.pop("fail_silently", None)
        if fail_silently:
            options["fail_silently"] = True
        if _mailers():
            backend = backend_class(alias=self.alias or "default", **options)
        else:
            backend = mail.get_connection(self.path, **options)
        if isinstance(backend, smtp.EmailBackend) and backend.timeout is None:
            backend.timeout = _SMTP_TIMEOUT
        return backend

    def check_addresses(self, message: mail.EmailMessage) -> None:
        """Raise the ValueError that Django's SMTP backend would for a malformed address."""
        if not issubclass(self.load_class(), smtp.EmailBackend):
            return
        backend: Any = self.create()
        for address in (message.from_email, *message.recipients()):
            if django.VERSION >= (6, 0):
                backend.prep_address(address)
            else:
                mail.message.sanitize_address(address, message.encoding or settings.DEFAULT_CHARSET)

    def _mailer(self) -> Mapping[str, Any]:
        if not (mailers := _mailers()):
            return {"BACKEND": _backend_setting()} if self.alias else {}
        if (alias := self.alias or "default") not in mailers:
            raise ConfigurationError(
                f"MAILERS has no entry {alias!r} to send this message. Add it."
            )
        return mailers[alias]

    def _options(self) -> dict[str, Any]:
        return {**self._mailer().get("OPTIONS", {}), **self.overrides}


def _mailers() -> Mapping[str | None, Mapping[str, Any]]:
    # Before Django 6.1, a project may have a setting of that name for a purpose of its own.
    return getattr(settings, "MAILERS", {}) if django.VERSION >= (6, 1) else {}


def _backend_setting() -> str:
    # Django 6.1 warns of a plain read, even in a project that has never had this setting.
    return getattr(settings._wrapped, "EMAIL_BACKEND", SMTP_BACKEND)  # type: ignore[misc]


def queueing_aliases() -> list[str]:
    """The mailers that use our backend. Without MAILERS, EMAIL_BACKEND counts as "default"."""
    mailers = _mailers() or {"default": {"BACKEND": _backend_setting()}}
    return [str(name) for name, each in mailers.items() if _is_queueing(each.get("BACKEND", ""))]


def _is_queueing(path: str) -> bool:
    try:
        found = import_string(path)
    # Another backend's trouble is for Django to report, when that backend is used.
    except Exception:
        return False
    return isinstance(found, type) and issubclass(found, QueueingBackend)


def check_mail(**kwargs: object) -> list[CheckMessage]:
    """The system check of the real backends and the queue."""
    config, problems = read_config()
    if problems:
        return []
    for alias in queueing_aliases() if _mailers() else [None]:
        try:
            RealBackend(alias, {}).load_class()
        except ConfigurationError as error:
            problems.append(f'In MAILERS["{alias}"]: {error}' if alias else str(error))
    try:
        registry.require_queue(config.email_queue)
    except InvalidOption as error:
        problems.append(f'In DELAYQ["EMAIL_QUEUE"], {error}')
    return [Error(problem, id="delayq.E020") for problem in problems]
