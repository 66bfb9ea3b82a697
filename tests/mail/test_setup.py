import io

import pytest
from django.core import checks, mail

from django_delayq import ConfigurationError, SerializationError
from django_delayq.mail import messages
from django_delayq.metrics import metrics_view
from tests.admin.browser import RECORDS, Browser
from tests.mail.conftest import BACKEND, LOCMEM, SMTP, needs_mailers

TO = ["ann@example.com"]


def send(**options):
    return mail.send_mail("Hi", "Hello", None, TO, **options)


def check_errors():
    return [each.msg for each in checks.run_checks(tags=["delayq"]) if each.id == "delayq.E020"]


def stored_options(job):
    return messages.unpack(job.args[1], [])[1].overrides


def test_the_worker_logs_in_with_the_settings_which_no_job_holds(smtp, settings, delayq):
    settings.EMAIL_HOST_USER, settings.EMAIL_HOST_PASSWORD = "shop", "old"
    send()
    assert stored_options(*delayq.jobs()) == {}
    settings.EMAIL_HOST_PASSWORD = "new"

    delayq.run()

    assert smtp.logins == [("shop", "new")]


def test_the_callers_own_login_and_server_are_used(smtp, settings, delayq):
    send(auth_user="ann", auth_password="secret")
    delayq.run()
    settings.EMAIL_PORT = smtp.port + 1
    with mail.get_connection(port=smtp.port, username="bob", password="other") as connection:
        send(connection=connection)

    delayq.run()

    assert smtp.logins == [("ann", "secret"), ("bob", "other")]


def test_a_connection_of_another_backend_sends_at_once(smtp, delayq):
    send(connection=mail.get_connection(SMTP))

    assert (smtp.recipients(), delayq.jobs()) == ([TO], [])


def test_an_option_that_cannot_reach_the_worker_is_an_error(smtp, delayq):
    with pytest.raises(SerializationError, match="option 'stream'"):
        send(connection=mail.get_connection(stream=io.StringIO()))


def test_the_console_can_be_the_real_backend(stopped_smtp, configure, delayq, capsys):
    configure(EMAIL_BACKEND="django.core.mail.backends.console.EmailBackend")
    send()
    assert capsys.readouterr().out == ""

    delayq.run()

    assert "Subject: Hi" in capsys.readouterr().out


def test_a_test_can_follow_mail_through_the_queue_to_the_outbox(settings, configure, delayq):
    settings.EMAIL_BACKEND = BACKEND
    configure(EMAIL_BACKEND=LOCMEM)
    send(html_message="<b>Hello</b>")
    assert mail.outbox == []

    delayq.run()

    [sent] = mail.outbox
    assert (sent.subject, sent.to, sent.body_contains("Hello")) == ("Hi", TO, True)


def test_waiting_mail_follows_the_setting_that_has_replaced_the_backend(smtp, settings, delayq):
    send()
    settings.EMAIL_BACKEND = LOCMEM

    delayq.run()

    assert ([sent.to for sent in mail.outbox], smtp.received) == ([TO], [])


def test_a_connection_of_this_backend_does_not_follow_the_setting(smtp, settings, delayq):
    settings.EMAIL_BACKEND = LOCMEM
    send(connection=mail.get_connection(BACKEND))

    delayq.run()

    assert (mail.outbox, smtp.recipients()) == ([], [TO])


@pytest.mark.django_db
@pytest.mark.filterwarnings("error::PendingDeprecationWarning:django_delayq")
def test_only_a_project_that_uses_the_backend_is_shown_its_task(
    redis_server, settings, configure, admin_user, rf
):
    def pages():
        metrics = metrics_view(rf.get("/", headers={"Authorization": "Bearer t"}), token="t")
        return Browser(admin_user).open(RECORDS).text, metrics.content.decode()

    for page in pages():
        assert "tests.project.tasks" in page
        assert "django_delayq.mail" not in page

    settings.EMAIL_BACKEND = BACKEND
    configure(EMAIL_QUEUE="mail")

    admin, metrics = pages()
    assert "django_delayq.mail.send" in admin
    assert 'queue="mail",task="django_delayq.mail.send"' in metrics
    assert 'queue="default",task="django_delayq.mail.send"' not in metrics


def test_mail_can_have_a_queue_of_its_own(smtp, configure, delayq):
    configure(EMAIL_QUEUE="letters")
    assert "the queue 'letters' is not declared" in check_errors()[0]
    configure(QUEUES={"letters": {"rate_limit": "1/m"}})
    send()
    send()

    assert [job.queue for job in delayq.run()] == ["letters"]


@pytest.mark.parametrize(
    ("path", "problem"),
    [(BACKEND, "only enqueue the mail again"), ("no.Such", "cannot be imported")],
)
def test_a_real_backend_that_cannot_send_is_an_error(smtp, configure, delayq, path, problem):
    assert check_errors() == []
    configure(EMAIL_BACKEND=path)

    with pytest.raises(ConfigurationError, match=problem) as raised:
        send(fail_silently=True)

    assert check_errors() == [str(raised.value)]


def test_a_real_backend_that_hands_mail_back_makes_a_dead_letter(smtp, configure, delayq):
    configure(EMAIL_BACKEND="tests.mail.providers.Wrapper")
    send()

    with delayq.allow_failures():
        [job] = delayq.run()

    assert job.state == "dead"
    assert "hands its messages back" in job.error.message


@pytest.fixture
def mailers(smtp, settings):
    options = {"host": "127.0.0.1", "port": smtp.port, "username": "shop", "password": "old"}
    settings.MAILERS = {
        "default": {"BACKEND": BACKEND, "OPTIONS": options},
        "news": {"BACKEND": BACKEND, "OPTIONS": {"backend": LOCMEM}},
    }
    return settings.MAILERS


@needs_mailers
@pytest.mark.filterwarnings("error::PendingDeprecationWarning:django_delayq")
def test_each_mailer_passes_its_options_to_its_real_backend(smtp, mailers, delayq):
    send()
    send(using="news")
    assert [stored_options(job) for job in delayq.jobs()] == [{}, {}]

    delayq.run()

    assert (smtp.recipients(), smtp.logins) == ([TO], [("shop", "old")])
    assert [sent.sent_using for sent in mail.outbox] == ["news"]
    assert check_errors() == []


@needs_mailers
def test_a_mailer_takes_the_callers_own_login(smtp, mailers, delayq):
    send(auth_user="ann", auth_password="secret", fail_silently=True)

    delayq.run()

    assert smtp.logins == [("ann", "secret")]


@needs_mailers
def test_waiting_mail_is_sent_after_its_mailer_has_stopped_queueing(smtp, mailers, delayq):
    send()
    mailers["default"]["BACKEND"] = SMTP

    delayq.run()

    assert smtp.recipients() == [TO]


@needs_mailers
def test_a_mailer_that_points_at_itself_is_an_error(mailers, delayq):
    mailers["news"]["OPTIONS"]["backend"] = BACKEND

    with pytest.raises(ConfigurationError, match='option "backend"'):
        send(using="news")

    [error] = check_errors()
    assert error.startswith('In MAILERS["news"]')
