import re

import django
import pytest
from django.apps import apps
from django.contrib.auth.forms import PasswordResetForm
from django.core import mail
from django.db import transaction
from django.urls import include, path

from django_delayq import get_queue
from django_delayq.models import JobRecord
from tests.admin.browser import DEAD_LETTERS, Browser, job_url
from tests.mail.conftest import BACKEND, LINK
from tests.project import urls
from tests.project.tasks import echo
from tests.support.waiting import wait_for
from tests.worker.helpers import wait_for_result

urlpatterns = [*urls.urlpatterns, path("", include("django.contrib.auth.urls"))]

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.urls(__name__)]


@pytest.fixture
def start_worker(redis_server, smtp, manage):
    def start(**settings):
        server = {"EMAIL_BACKEND": BACKEND, "EMAIL_HOST": "127.0.0.1", "EMAIL_PORT": smtp.port}
        return manage("runqueue", "--processes", "1", **server, **settings)

    return start


def all_rows():
    models = apps.get_app_config("django_delayq").get_models()
    return str([list(model.objects.values()) for model in models if model._meta.managed])


def test_a_password_reset_is_sent_by_a_worker_and_then_kept_nowhere(
    start_worker, smtp, client, django_user_model
):
    for name in ("ann", "bob"):
        django_user_model.objects.create_user(name, f"{name}@example.com", "forgotten")
    with transaction.atomic():
        form = PasswordResetForm({"email": "bob@example.com"})
        assert form.is_valid()
        form.save(domain_override="shop.example")
        transaction.set_rollback(True)

    assert client.post("/password_reset/", {"email": "ann@example.com"}).status_code == 302
    assert smtp.received == []
    [packed] = re.findall(r"[\w-]{300,}", all_rows())

    worker = start_worker()
    wait_for(JobRecord.objects.filter(state="succeeded").exists, 60)
    assert worker.stop() == 0

    assert smtp.recipients() == [["ann@example.com"]]
    [link] = re.findall(r"/reset/\S+", smtp.received[0].content.decode().replace("=\r\n", ""))
    assert client.get(link).url.endswith("/set-password/")
    assert "ann@example.com" in all_rows()
    for text in (all_rows(), worker.output):
        assert link not in text
        assert packed[:40] not in text


def test_a_server_that_hangs_leaves_threads_for_other_jobs(redis_server, stopped_smtp, manage):
    stopped_smtp.hang()
    mail.send_mass_mail([("Hello", "", None, [f"{n}@example.com"]) for n in range(12)])
    job = echo.enqueue(1)

    manage("runqueue", EMAIL_BACKEND=BACKEND, EMAIL_HOST="127.0.0.1", EMAIL_PORT=stopped_smtp.port)

    assert wait_for_result(job) == 1
    wait_for(lambda: get_queue().stats().running == 4)


def test_a_refused_message_is_reported_once_and_shown_nowhere(
    start_worker, smtp, configure, journal, admin_user, monkeypatch
):
    monkeypatch.setenv("EVENT_LEVEL", "ERROR")
    configure(IMPORTS=["tests.core.hooks.reported"])
    smtp.refusals["DATA"] = f"554 {LINK} is listed"
    mail.send_mail("Reset", f"Open {LINK} now.", None, ["ann@example.com"])
    [packed] = re.findall(r"[\w-]{200,}", all_rows())
    admin = "admin@shop.example"

    # The server refuses the report to the admins too, which must not cause another.
    worker = start_worker(
        ADMINS=[admin if django.VERSION >= (6, 0) else ["Admin", admin]],
        LOGGING={
            "version": 1,
            "disable_existing_loggers": False,
            "handlers": {
                "admins": {"class": "django.utils.log.AdminEmailHandler", "level": "ERROR"},
                "console": {"class": "logging.StreamHandler"},
            },
            "root": {"handlers": ["admins", "console"]},
        },
    )
    wait_for(lambda: len(smtp.offered) > 1 and JobRecord.objects.filter(state="dead").exists(), 60)
    assert worker.stop() == 0

    [record] = JobRecord.objects.all()
    assert get_queue("default").stats().ready == 0
    _, report = smtp.offered
    pages = [Browser(admin_user).open(url).text for url in (DEAD_LETTERS, job_url(record.pk))]
    for text in (*pages, worker.output, report.decode(), str(journal.labels("event"))):
        assert "MailRefused" in text
        assert "cz4k1x" not in text
        assert packed[:40] not in text
