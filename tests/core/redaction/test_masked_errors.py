"""What is stored and logged of an error that repeats a job's secrets."""

import json
from datetime import date
from urllib.parse import quote, urlencode
from uuid import UUID

import pytest

from django_delayq import InvalidOption, Retry, delayed_task
from django_delayq.core import codec
from django_delayq.core.job import Failure, State, StoredJob
from django_delayq.core.options import Options
from django_delayq.core.redaction.job_text import Display
from django_delayq.worker.execution import outcomes

# Each half is distinct, so that a leak of either shows.
AWKWARD = "left\\ä/' \"+right"


@pytest.fixture(autouse=True)
def _task(scratch_registry):
    @delayed_task(name="pay", secrets=["IBAN", "born"])
    def pay(order=None, password=None, *tokens, iban=None, **options): ...


def job_of(*args, **kwargs):
    payload = codec.encode_call(args, kwargs, {}, 10**6)
    return StoredJob("default", "0" * 20, State.RUNNING, 1, 0, 0, 1, "-", "pay", {}, b"", payload)


def told(job, error, left_as=None):
    """All that Redis and the log get."""
    settlement = outcomes.raised(job, error, Options(job.task, retry=Retry(0)), left_as or {})
    failure = Failure.from_outcome(settlement.outcome)
    return "\n".join([failure.message, failure.traceback, settlement.note])


@pytest.mark.parametrize(
    "job",
    [
        job_of(4711, "hush"),
        job_of(4711, None, "other", "hush"),
        job_of(4711, iban="hush"),
        job_of(4711, apiKey=b"hush"),
        job_of(4711, accounts=[{1: 2, "bank": ({"Iban": "hush"},)}]),
        job_of(4711, card={"holder": {"hush"}}),
        job_of(4711, headers=[("Accept", "*/*"), (b"Authorization", "hush")]),
    ],
    ids=["positional", "*args", "declared", "**kwargs", "nested", "under a secret", "a pair"],
)
def test_a_secret_is_hidden_wherever_it_was_passed(job):
    shown = Display(job.task, job.payload).arguments()

    assert told(job, ValueError("4711: hush")).count("4711: ***") == 3
    assert ("order=4711" in shown, "hush" in shown) == (True, False)


@pytest.mark.parametrize(
    "spell",
    [
        str,
        repr,
        ascii,
        json.dumps,
        quote,
        lambda secret: quote(secret, safe=""),
        lambda secret: urlencode({"q": secret}),
        lambda secret: json.dumps(secret, ensure_ascii=False),
        lambda secret: repr(secret.encode()),
        lambda secret: repr(f'"{secret}"'),
        lambda secret: repr(ValueError(repr(secret))),
    ],
)
@pytest.mark.parametrize("secret", [AWKWARD, "left'right", "left\nright"])
def test_a_secret_is_hidden_however_it_is_spelt(spell, secret):
    text = told(job_of(password=secret), ValueError(spell(secret)))

    assert ("left" in text, "right" in text, "***" in text) == (False, False, True)


def test_causes_notes_and_groups_are_masked_line_by_line():
    key = "first-line-of-key\nsecond-line-of-key\n"
    group = ExceptionGroup("both failed", [ValueError(key), OSError(2, "no file", key)])
    group.__cause__, group.__cause__.__context__ = KeyError(key), TypeError(key.strip())
    group.add_note(key)

    text = told(job_of(private_key=key), group)

    assert all(name in text for name in ("ValueError", "FileNotFound", "KeyError", "TypeError"))
    assert "of-key" not in text


@pytest.mark.parametrize(
    "secret", [12345678, UUID(int=7), date(1990, 1, 2), "lone\ud800surrogate"], ids=ascii
)
def test_a_secret_of_another_type_is_hidden(secret):
    assert told(job_of(born=secret), ValueError(f"<{secret}>")).count("<***>") == 3


@pytest.mark.parametrize("part", [slice(16), slice(-14, None)], ids=["its start", "its end"])
def test_a_secret_is_hidden_where_the_error_has_cut_it_short(part):
    secret = "sk_live_abcdefghijklmnopqrstuvwxyz"

    assert told(job_of(token=secret), ValueError(f"<{secret[part]}>")).count("<***>") == 3


def test_a_default_argument_is_hidden_unless_it_is_an_ordinary_word():
    @delayed_task(name="call_api")
    def call_api(api_key="hush-hush-hush", auth="basic"): ...

    job = job_of()._replace(task="call_api")

    assert told(job, ValueError("basic hush-hush-hush")).count("basic ***") == 3


def test_the_log_keeps_an_id_that_is_no_text():
    assert told(job_of(UUID(int=7)), ValueError(UUID(int=7))).count(str(UUID(int=7))) == 3


def test_a_secret_is_hidden_whatever_the_task_did_to_its_arguments():
    job, loop = job_of(password="hush"), {}
    loop["self"] = loop

    assert "hush" not in told(job, ValueError("hush"), left_as=loop)
    assert "added" not in told(job, ValueError("added"), left_as={"options": {"token": "added"}})


def test_a_decoder_s_error_is_masked_too():
    settlement = outcomes.unretryable(job_of(password="hush"), ValueError("cannot read hush"))

    assert "hush" not in f"{settlement.outcome} {settlement.note}"


def test_a_secret_is_hidden_before_a_long_message_is_cut():
    secret = "hush" * 5000

    assert "hush" not in told(job_of(password=secret), ValueError(secret + " and more" * 5000))


def test_the_worker_s_own_words_are_left_alone():
    assert "signal 9" in outcomes.lost(job_of(pin=9), "It died of signal 9.").note


@pytest.mark.parametrize("names", ["iban", [""], [1], None])
def test_secrets_must_be_a_list_of_names(names):
    with pytest.raises(InvalidOption, match="secrets must be a list of names"):
        delayed_task(lambda: None, name="other", secrets=names)
