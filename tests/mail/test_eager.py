import pytest
from django.core import mail
from django.db import transaction


@pytest.mark.django_db
def test_in_eager_mode_mail_is_sent_at_the_commit(smtp, settings):
    settings.DELAYQ = {"EAGER": True}

    with transaction.atomic():
        mail.send_mail("Receipt", "Thanks", None, ["ann@example.com"])
        assert smtp.received == []

    assert smtp.recipients() == [["ann@example.com"]]
