"""A message can say whom it is about, so that forget() finds it."""

import pytest
from django.core import mail

from django_delayq import InvalidOption, forget
from tests.project.models import Effect
from tests.support.dumps import tables_with

ANN, BOB, EVE = "ann@example.com", "bob@example.com", "eve@example.com"
USER = Effect(pk=4711)


def message(*recipients, about):
    message = mail.EmailMessage("Hi", "Hi", None, recipients)
    message.about = about
    return message


def test_forget_erases_only_the_mail_about_its_object(smtp, delayq):
    abouts = {ANN: None, BOB: USER, EVE: Effect(pk=1)}
    messages = [message(address, about=about) for address, about in abouts.items()]
    assert mail.get_connection().send_messages(messages) == 3

    forget(about=USER)
    delayq.run()

    assert (smtp.recipients(), tables_with(BOB)) == ([[ANN], [EVE]], [])


def test_the_dead_letter_for_a_refused_recipient_is_erased_too(smtp, delayq):
    delayq.allow_failures()
    smtp.refusals[BOB] = "550 No such user"
    message(ANN, BOB, about=USER).send()
    assert [job.state for job in delayq.run()] == ["succeeded", "dead"]

    forget(about=USER)

    assert (delayq.jobs(state="dead"), tables_with(BOB)) == ([], [])


def test_a_primary_key_in_place_of_the_object_is_refused_before_any_enqueue(smtp, delayq):
    messages = [message(ANN, about=USER), message(BOB, about=USER.pk)]

    with pytest.raises(InvalidOption, match="about must be a model instance, not int"):
        mail.get_connection().send_messages(messages)

    assert delayq.jobs() == []
