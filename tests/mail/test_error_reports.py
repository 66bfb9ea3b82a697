"""Mail from mail_admins() and from log handlers does not depend on the queue."""

import logging

import django
import pytest
from django.core import mail
from django.db import transaction
from django.utils.log import AdminEmailHandler

ADMIN = "admin@shop.example"


class ManagersHandler(AdminEmailHandler):
    def send_mail(self, subject, message, *args, **kwargs):
        mail.mail_managers(subject, message, fail_silently=True)


@pytest.fixture(autouse=True)
def _admins(settings):
    settings.ADMINS = settings.MANAGERS = [ADMIN if django.VERSION >= (6, 0) else ("A", ADMIN)]


@pytest.fixture(params=[AdminEmailHandler, ManagersHandler, None])
def report(request):
    if request.param is None:
        return lambda: mail.mail_admins("Trouble", "Details", fail_silently=True)
    logger = logging.Logger("reports")
    logger.addHandler(request.param())
    return lambda: logger.error("Trouble")


def test_a_report_survives_the_rollback_and_is_no_job_that_could_fail(smtp, delayq, report):
    with transaction.atomic():
        report()
        transaction.set_rollback(True)

    assert (smtp.recipients(), delayq.jobs()) == ([[ADMIN]], [])


def test_a_report_needs_no_database_no_redis_and_no_valid_queue_settings(smtp, settings, report):
    settings.DELAYQ = {"URL": "nonsense"}

    report()

    assert smtp.recipients() == [[ADMIN]]


def test_a_report_that_cannot_be_sent_raises_nothing_and_makes_no_job(stopped_smtp, delayq, report):
    report()

    assert delayq.jobs() == []


def test_other_mail_to_the_managers_is_queued(smtp, delayq):
    mail.mail_managers("New order", "Details")
    assert smtp.received == []

    delayq.run()

    assert smtp.recipients() == [[ADMIN]]
