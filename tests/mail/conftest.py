import django
import pytest

from tests.mail.smtp import MailServer

BACKEND = "django_delayq.mail.EmailBackend"
SMTP = "django.core.mail.backends.smtp.EmailBackend"
LOCMEM = "django.core.mail.backends.locmem.EmailBackend"
LINK = "https://shop.example/reset/MQ/cz4k1x-5f0c1d9e8b7a6f5e/"

needs_mailers = pytest.mark.skipif(django.VERSION < (6, 1), reason="MAILERS came with Django 6.1")


def pytest_itemcollected(item):
    # Django 6.1 deprecates the settings and arguments that 5.2 needs. A test's own filter wins.
    item.add_marker(pytest.mark.filterwarnings("ignore::PendingDeprecationWarning"), append=False)


@pytest.fixture
def stopped_smtp(settings):
    """The project's mail server, before it has started. The project queues its mail."""
    server = MailServer()
    settings.EMAIL_BACKEND = BACKEND
    settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", server.port
    settings.DEFAULT_FROM_EMAIL = "shop@shop.example"
    yield server
    server.close()


@pytest.fixture
def smtp(stopped_smtp):
    stopped_smtp.start()
    return stopped_smtp


@pytest.fixture
def delayq(delayq):
    delayq.only_schedules()
    return delayq
