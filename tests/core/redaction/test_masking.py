import pytest

from django_delayq.core.redaction.secrets import Secrets, is_secret, mask


@pytest.mark.parametrize(
    ("text", "arguments", "shown"),
    [
        ("no user ann@example.com", {"to": "ann@example.com"}, "no user ***"),
        ("wrong: abc", {"password": "abc"}, "wrong: ***"),
        ("wrong: 4711", {"PIN": 4711}, "wrong: ***"),
        ("wrong: abc", {"options": [{"auth": ("abc",)}]}, "wrong: ***"),
        (repr("two\nlines here"), {"text": "two\nlines here"}, "'***'"),
        (repr(b"\xffbinary data"), {"blob": b"\xffbinary data"}, "b'***'"),
        ("abc and abcdef", {"token": "abc", "secret": "abcdef"}, "*** and ***"),
    ],
)
def test_an_argument_that_an_error_repeats_is_hidden(text, arguments, shown):
    assert mask(text, arguments) == shown


def test_short_innocent_values_and_empty_secrets_leave_the_message_readable():
    text = "order 42 is not paid: None"

    assert mask(text, {"order": 42, "status": "paid", "token": "", "key": None}) == text


def test_names_are_judged_by_their_words():
    secret = "password new_passwd apiKey X-Api-Key Authorization session_id card cvv signing_key"
    innocent = "author company shipping key cache_key idempotency_key token_id card_type passenger"

    assert list(filter(is_secret, f"{secret} {innocent}".split())) == secret.split()


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("redis://ann:hush@host/0", "redis://ann:***@host/0"),
        ("/hook?order=1&token=hush&page=2", "/hook?order=1&token=***&page=2"),
        ("/in?next=/pay?token=hush", "/in?next=/pay?token=***"),
        ("{'user': 'ann', 'password': \"it's hush\"}", "{'user': 'ann', 'password': \"***\"}"),
        (r'{"token":"a\"hush","n":"1"}', '{"token":"***","n":"1"}'),
        ("""{'body': '{"iban": "hush"}'}""", """{'body': '{"iban": "***"}'}"""),
        ("Login(user='ann', password=b'hush')", "Login(user='ann', password=b'***')"),
        ("log_in(password=password, token='')", "log_in(password=password, token='')"),
    ],
)
def test_a_secret_that_is_no_argument_is_hidden_where_text_names_it(text, shown):
    assert Secrets({}, ["iban"]).hide(text) == shown


def test_a_short_secret_is_hidden_only_as_a_whole_word():
    assert Secrets({"pin": 47}).hide("order 4711, PIN 47") == "order 4711, PIN ***"
