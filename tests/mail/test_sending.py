import pytest
from django.core import mail
from django.db import transaction

from django_delayq import MailRefused, get_job
from tests.mail.conftest import LINK

ANN, BOB, EVE = "ann@example.com", "bob@example.com", "eve@example.com"


def send(*recipients, **options):
    return mail.send_mail("Reset", f"Open <a href='{LINK}'>it</a>.", None, recipients, **options)


@pytest.fixture
def delayq(delayq):
    delayq.allow_failures()
    return delayq


def test_mail_commits_and_rolls_back_with_the_transaction(smtp, delayq):
    with transaction.atomic():
        assert send(ANN) == 1
        with transaction.atomic():
            send(BOB)
            transaction.set_rollback(True)
    assert smtp.received == []

    delayq.run()

    assert smtp.recipients() == [[ANN]]


def test_each_message_of_a_mass_mailing_fails_alone(smtp, delayq):
    smtp.refusals[BOB] = "550 No such user"

    assert mail.send_mass_mail(("Hi", "Hi", None, to) for to in ([ANN], [BOB], [], [EVE])) == 3
    delayq.run()

    assert smtp.recipients() == [[ANN], [EVE]]


@pytest.mark.parametrize("fail_silently", [False, True])
@pytest.mark.parametrize("refused", [ANN, "DATA"])
def test_a_permanent_refusal_is_a_dead_letter_that_can_be_replayed(
    smtp, delayq, refused, fail_silently
):
    smtp.refusals[refused] = "550 Not here"
    send(ANN, fail_silently=fail_silently)

    [job] = delayq.advance(days=1)
    assert (job.state, job.error.type) == ("dead", "django_delayq.exceptions.MailRefused")
    assert "550" in job.error.message

    smtp.refusals.clear()
    get_job(job.id).replay()
    delayq.run()
    assert smtp.recipients() == [[ANN]]


@pytest.mark.parametrize("refused", [ANN, "DATA"])
def test_a_temporary_refusal_is_retried(smtp, delayq, refused):
    smtp.refusals[refused] = "450 Greylisted"
    send(ANN)
    delayq.advance(minutes=5)

    smtp.refusals.clear()
    delayq.advance(minutes=5)

    assert smtp.recipients() == [[ANN]]


def test_mail_outlasts_a_weekend_without_the_server(stopped_smtp, delayq):
    send(ANN)
    delayq.advance(hours=64)

    stopped_smtp.start()
    delayq.advance(hours=1)

    assert stopped_smtp.recipients() == [[ANN]]


def test_a_server_that_hangs_is_timed_out_and_tried_again(stopped_smtp, delayq, monkeypatch):
    monkeypatch.setattr("django_delayq.mail.real_backend._SMTP_TIMEOUT", 0.1)
    stopped_smtp.hang()
    send(ANN)

    [job] = delayq.run()

    assert job.state == "scheduled"
    assert "timed out" in job.error.message


def test_retries_end_after_about_three_days(stopped_smtp, delayq):
    send(ANN)

    delayq.advance(hours=73)

    [job] = delayq.jobs(state="dead")
    assert "ConnectionRefusedError" in job.error.message


def test_a_partly_refused_message_reaches_each_recipient_once(smtp, delayq):
    smtp.refusals = {BOB: "452 Mailbox full", EVE: "550 No such user"}
    send(ANN, f"Böb <{BOB}>", EVE)
    delayq.advance(minutes=5)
    assert smtp.recipients() == [[ANN]]

    del smtp.refusals[BOB]
    delayq.advance(days=1)

    assert smtp.recipients() == [[ANN], [BOB]]
    assert smtp.received[0].content == smtp.received[1].content
    [dead] = delayq.jobs(state="dead")
    assert dead.args[0] == [EVE]
    assert "No such user" in dead.error.message


def test_a_real_backend_may_change_the_recipients(smtp, configure, delayq):
    configure(EMAIL_BACKEND="tests.mail.providers.Redirecting")
    smtp.refusals["dev@shop.example"] = "450 Greylisted"
    send(ANN)
    delayq.run()

    smtp.refusals.clear()
    delayq.advance(hours=1)

    assert smtp.recipients() == [["qa@shop.example"], ["dev@shop.example"]]


def test_a_recipient_that_the_real_backend_always_adds_causes_no_loop(smtp, configure, delayq):
    configure(EMAIL_BACKEND="tests.mail.providers.Archiving")
    smtp.refusals[ANN] = "550 No such user"
    send(ANN)

    assert [job.state for job in delayq.run()] == ["succeeded", "dead"]


def test_a_failure_after_the_server_took_the_message_does_not_resend_it(smtp, delayq, monkeypatch):
    def fail_to_quit(connection):
        connection.close()
        raise TimeoutError

    monkeypatch.setattr("smtplib.SMTP.quit", fail_to_quit)
    send(ANN)

    delayq.advance(hours=1)

    assert smtp.recipients() == [[ANN]]


def test_an_error_does_not_quote_the_message(smtp, delayq):
    smtp.refusals["DATA"] = f"554 The link {LINK} is listed"
    send(ANN)

    [job] = delayq.run()

    assert "The link *** is listed" in job.error.message
    assert "cz4k1x" not in job.error.traceback


@pytest.mark.parametrize(
    ("status", "state"), [(422, "dead"), (429, "scheduled"), (503, "scheduled")]
)
def test_a_providers_status_decides_on_a_retry(stopped_smtp, configure, delayq, status, state):
    configure(EMAIL_BACKEND="tests.mail.providers.Provider")
    message = mail.EmailMessage(to=[ANN])
    message.esp_extra = {"status": status}
    message.send()

    [job] = delayq.run()

    assert job.state == state
    assert "The sender is not verified." in job.error.message


def test_a_recipient_that_a_provider_rejects_is_reported(stopped_smtp, configure, delayq, caplog):
    configure(EMAIL_BACKEND="tests.mail.providers.Provider")
    message = mail.EmailMessage(to=[ANN, BOB])
    message.esp_extra = {BOB: "rejected"}
    message.send()

    [job] = delayq.run()

    assert get_job(job.id).result() == {"refused": [BOB]}
    assert "refused 1 recipient" in caplog.text


@pytest.mark.django_db
def test_in_eager_mode_mail_is_sent_at_the_commit_and_a_refusal_is_raised(smtp, settings):
    settings.DELAYQ = {"EAGER": True}
    smtp.refusals[BOB] = "550 No such user"
    with transaction.atomic():
        assert send(ANN) == 1
        assert smtp.received == []
    assert smtp.recipients() == [[ANN]]

    with pytest.raises(MailRefused, match="No such user"):
        send(BOB)
    assert send(BOB, fail_silently=True) == 0
