import enum
import json
import math
from collections import namedtuple
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from django.contrib.auth.models import User
from django.db import models
from django.utils.functional import SimpleLazyObject
from django.utils.safestring import mark_safe
from django.utils.translation import gettext_lazy
from hypothesis import example, given
from hypothesis import strategies as st

from django_delayq import ConfigurationError, SerializationError, register_type
from django_delayq.core import codec
from tests.project.tasks import echo

LIMIT = 1024 * 1024
NEW_YORK = ZoneInfo("America/New_York")

zones = st.sampled_from([None, UTC, NEW_YORK, timezone(timedelta(hours=-3, minutes=-30))])
texts = st.text(st.characters()) | st.sampled_from(["$dict", "$int", "$:money", "\x00", "\ud800"])
hashables = st.recursive(
    st.one_of(
        st.none(),
        st.booleans(),
        st.integers(),
        st.floats(allow_nan=False),
        texts,
        st.binary(),
        st.decimals(allow_nan=False),
        st.uuids(),
        st.dates(),
        st.times(timezones=zones),
        st.datetimes(timezones=zones),
        st.timedeltas(),
    ),
    lambda inner: st.lists(inner, max_size=3).map(tuple) | st.frozensets(inner, max_size=3),
    max_leaves=4,
)
values = st.recursive(
    hashables | st.sets(hashables, max_size=3),
    lambda inner: (
        st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(texts | hashables, inner)
    ),
    max_leaves=8,
)


def exactly(value):
    """A form that is equal only for the same types too: 1 == 1.0 == True would hide a change."""
    if isinstance(value, dict):
        return dict, [(exactly(key), exactly(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [exactly(item) for item in value]
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(exactly(item)) for item in value)
    return type(value), hex(value) if isinstance(value, int) else repr(value)


def carried(value):
    return codec.decode(codec.encode(value, LIMIT))


def refusal_of(*args, **kwargs):
    with pytest.raises(SerializationError) as caught:
        echo.enqueue(*args, **kwargs)
    return str(caught.value)


def nested(depth):
    value = 1
    for _ in range(depth):
        value = [value]
    return value


@given(values)
@example([10**30, [], {}, {1: "a"}, -0.0, math.nan, Decimal("NaN"), Decimal("9.90")])
@example({"$decimal": "1"})
@example("\ud83d\ude00")
@example(datetime(2026, 11, 1, 1, 30, tzinfo=NEW_YORK, fold=1))
@example(time(1, 30, fold=1))
def test_a_value_arrives_with_the_same_value_and_type(value):
    assert exactly(carried(value)) == exactly(value)


def test_ints_beyond_pythons_limit_on_digits_arrive():
    assert carried([7**9000, -(7**9000)]) == [7**9000, -(7**9000)]


@given(st.lists(hashables, max_size=2), st.dictionaries(texts, hashables, max_size=2))
@example([], {"$tuple": 1})
def test_a_call_arrives_whatever_its_keywords_are_called(args, kwargs):
    payload = codec.encode_call(args, kwargs, {"priority": 5}, LIMIT)

    assert exactly(list(codec.decode_call(payload))) == exactly([args, kwargs, {"priority": 5}])


class Size(models.IntegerChoices):
    LARGE = 3


class Colour(models.TextChoices):
    RED = "red"


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (gettext_lazy("a lazy text"), "a lazy text"),
        (mark_safe("<b>"), "<b>"),
        (Size.LARGE, 3),
        ({Colour.RED: [Colour.RED]}, {"red": ["red"]}),
    ],
)
def test_lazy_strings_safe_strings_and_choices_become_plain_values(value, plain):
    assert exactly(carried(value)) == exactly(plain)


@pytest.mark.parametrize("user", [User(pk=1), SimpleLazyObject(lambda: User(pk=1))])
def test_a_model_instance_is_refused_with_a_hint_to_pass_its_key(user):
    message = refusal_of(user)

    assert message.startswith(f"{echo.name}: argument 'value' is a model instance (auth.User).")
    assert "user.pk" in message


def test_a_queryset_is_refused_without_being_run():
    message = refusal_of(value={"users": User.objects.all()})

    assert "argument 'value' contains a queryset (auth.User)" in message
    assert "primary keys" in message


@pytest.mark.parametrize(
    "value",
    [
        object(),
        len,
        1j,
        range(3),
        bytearray(b"a"),
        iter([1]),
        namedtuple("Point", "x")(1),
        enum.Enum("Level", "LOW").LOW,
        type("Bag", (set,), {})("a"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_type_that_would_arrive_as_another_is_refused_by_name(value):
    message = refusal_of(value)

    assert f"{type(value).__name__}, which cannot be carried" in message
    assert "register_type" in message


def test_nesting_is_allowed_up_to_the_limit():
    assert carried(nested(codec.MAX_DEPTH)) == nested(codec.MAX_DEPTH)
    assert "nested more than 50 levels" in refusal_of(nested(codec.MAX_DEPTH + 1))
    assert "nested more than 50 levels" in refusal_of(nested(2000))


def test_a_value_that_contains_itself_is_refused():
    loop = {}
    loop.update(left=loop, right=loop)

    assert "contains itself" in refusal_of(loop)


def test_the_size_limit_is_exact_and_counts_bytes():
    assert len(codec.encode("é" * 49, 100)) == 100
    with pytest.raises(codec.EncodeError, match="the limit is 100 bytes"):
        codec.encode("é" * 49 + "a", 100)


@given(st.lists(st.integers() | st.booleans() | st.text(st.characters(codec="ascii"))))
def test_a_call_with_ids_and_words_is_compact_json_and_meets_the_limit_exactly(args):
    expected = json.dumps([args], ensure_ascii=False, separators=(",", ":")).encode()

    assert codec.encode_call(args, {}, {}, len(expected)) == expected
    with pytest.raises(codec.EncodeError, match="too big"):
        codec.encode_call(args, {}, {}, len(expected) - 1)


def test_the_size_limit_is_a_mebibyte_and_the_message_names_its_setting(configure):
    message = refusal_of("a" * LIMIT)
    assert "argument 'value' is too big: the limit is 1,048,576 bytes" in message
    assert "MAX_PAYLOAD" in message

    configure(MAX_PAYLOAD=50)
    assert "the limit is 50 bytes" in refusal_of("a" * 50)


def test_a_structure_that_doubles_at_each_level_is_refused_without_being_unfolded():
    value = []
    for _ in range(45):
        value = [value, value]

    with pytest.raises(codec.EncodeError, match="too big"):
        codec.encode(value, 10_000)


@pytest.mark.parametrize("item", ["a" * 600, b"a" * 600, 10**600], ids=["str", "bytes", "int"])
def test_a_long_item_repeated_is_refused_before_any_text_is_built(item, monkeypatch):
    monkeypatch.setattr(codec, "_to_json", lambda flat: pytest.fail("built 300 MB of text"))

    assert "too big" in refusal_of([item] * 500_000)


@pytest.mark.parametrize(
    "payload",
    [b"", b"{broken", b"\xff", b"[]", b"[[1]]]", b'[[{"$uuid":"x"}]]', b"[" * 5000],
    ids=len,
)
def test_an_unreadable_payload_is_a_serialization_error(payload):
    with pytest.raises(SerializationError, match="cannot be read"):
        codec.decode_call(payload)


@dataclass(frozen=True)
class Money:
    amount: Decimal


class TestRegisterType:
    @pytest.fixture(autouse=True)
    def money(self, monkeypatch):
        monkeypatch.setattr(codec, "_ENCODERS", dict(codec._ENCODERS))
        monkeypatch.setattr(codec, "_DECODERS", dict(codec._DECODERS))
        register_type(Money, "money", encode=lambda money: money.amount, decode=Money)

    def test_a_registered_type_arrives_wherever_it_stands(self):
        price = Money(Decimal("9.90"))

        assert exactly(carried({price: [price]})) == exactly({price: [price]})

    def test_a_subclass_arrives_as_the_decoder_makes_it(self):
        assert carried(type("Tip", (Money,), {})(1)) == Money(1)

    def test_a_process_that_lacks_the_type_names_it(self):
        encoded = codec.encode(Money(Decimal(1)), LIMIT)
        del codec._DECODERS["$:money"]

        with pytest.raises(SerializationError, match="'money' is not registered"):
            codec.decode(encoded)

    def test_a_name_like_a_built_in_one_disturbs_nothing(self):
        register_type(complex, "decimal", encode=str, decode=complex)

        assert exactly(carried([1j, Decimal(1)])) == exactly([1j, Decimal(1)])

    @pytest.mark.parametrize(
        ("cls", "name", "complaint"),
        [
            (complex, "money", "is taken"),
            (Money, "cash", "already carried"),
            (Decimal, "number", "already carried"),
            (set, "bag", "already carried"),
            (complex, "two words", "a class and a name"),
            (1j, "complex", "a class and a name"),
        ],
    )
    def test_a_registration_that_could_not_work_is_refused(self, cls, name, complaint):
        with pytest.raises(ConfigurationError, match=complaint):
            register_type(cls, name, encode=str, decode=str)
