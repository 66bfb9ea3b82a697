"""Subclasses, paths, enums, dataclasses and named tuples, as arguments and as options."""

import enum
import functools
import json
from collections import Counter, OrderedDict, defaultdict
from dataclasses import InitVar, dataclass, field, make_dataclass
from decimal import Decimal
from http import HTTPStatus
from http.cookies import SimpleCookie
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple

import pytest
from django import forms
from django.contrib.sessions.models import Session
from django.http import QueryDict
from django.utils.datastructures import MultiValueDict
from django.utils.safestring import mark_safe
from django.utils.translation import gettext_lazy

from django_delayq import ConfigurationError, SerializationError, delayed_task, register_type
from django_delayq.core import codec
from django_delayq.core.options import Options
from django_delayq.core.redaction.job_text import Display
from django_delayq.core.redaction.scrubber import Scrubber
from django_delayq.core.redaction.secrets import Secrets
from django_delayq.core.redaction.stored import TaskSecrets
from tests.core.test_codec import LIMIT, Colour, Size, carried, exactly, refusal_of
from tests.project.tasks import echo

SECRET = "hunter2-hunter2"

# str() of these two gives "Word.MAIL" and "Number.SEVEN".
Word = enum.Enum("Word", {"MAIL": "mail", "KEEP": "keep", "OFF": "off"}, type=str)
Number = enum.Enum("Number", {"SEVEN": 7}, type=int)
Setting = enum.StrEnum("Setting", "PASSWORD")
Bits = enum.IntFlag("Bits", "READ WRITE")
Access = enum.Flag("Access", {"READ": 1, "ADMIN": 0b110})  # the bits of ADMIN have no names


class Labelled(str, enum.Enum):  # noqa: UP042 (projects write this)
    def __new__(cls, value, label):
        member = str.__new__(cls)
        member._value_ = value
        return member

    PAID = "paid", "Paid"


class Shouting(str):
    def __str__(self):
        return self.upper()


class Serialized(dict):
    """Like REST framework's ReturnDict."""

    def __init__(self, *args, serializer, **kwargs):
        super().__init__(*args, **kwargs)
        self.serializer = serializer


class NameForm(forms.Form):
    name = forms.CharField()


@pytest.fixture(autouse=True)
def _own_types(monkeypatch):
    monkeypatch.setattr(codec, "_ENCODERS", dict(codec._ENCODERS))
    monkeypatch.setattr(codec, "_DECODERS", dict(codec._DECODERS))


SCALARS = [
    (Word.MAIL, "mail"),
    (Labelled.PAID, "paid"),
    (enum.StrEnum("State", "OPEN").OPEN, "open"),
    (Colour.RED, "red"),
    (Shouting("quiet"), "quiet"),
    (mark_safe("safe"), "safe"),
    (gettext_lazy("a lazy text"), "a lazy text"),
    (Number.SEVEN, 7),
    (Size.LARGE, 3),
    (HTTPStatus.GONE, 410),
    (Bits.READ | Bits.WRITE, 3),
]


@pytest.mark.parametrize(("value", "plain"), SCALARS, ids=repr)
def test_a_subclass_of_str_or_int_arrives_as_its_value_wherever_it_stands(value, plain):
    assert exactly(carried([value, {value: {value}}])) == exactly([plain, {plain: {plain}}])


@pytest.mark.parametrize(("value", "plain"), SCALARS, ids=repr)
def test_a_key_a_group_and_a_related_object_equal_their_plain_forms(value, plain):
    def options(given):
        task = Options.for_task("task", {"concurrency": 1})
        return task.for_job({"key": given, "group": given, "about": Session(pk=given)})

    assert options(value) == options(plain)
    assert exactly(options(value).key) == exactly(str(plain))


def test_any_other_option_may_be_an_enum_too():
    def options(mail, off, keep, seven):
        given = {"name": mail, "queue": mail, "audit": off, "retry": seven, "concurrency": seven}
        return Options.for_task("task", given).for_job({"on_conflict": keep, "priority": seven})

    plain = options("mail", "off", "keep", 7)

    assert repr(options(Word.MAIL, Word.OFF, Word.KEEP, Number.SEVEN)) == repr(plain)


def reordered():
    ordered = OrderedDict(a=1, b=2)
    ordered.move_to_end("a")
    return ordered


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (reordered(), {"b": 2, "a": 1}),
        (defaultdict(list, {1: [Size.LARGE]}), {1: [3]}),
        (Counter("aab"), {"a": 2, "b": 1}),
        (Serialized({"$int": 1}, serializer=object()), {"$int": 1}),
        (type("Rows", (list,), {})([(1,)]), [(1,)]),
        # Django's list of errors keeps its items outside the list that it inherits from.
        (NameForm({}).errors, {"name": ["This field is required."]}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_subclass_of_dict_or_list_arrives_as_the_base_type(value, plain):
    assert exactly(carried(value)) == exactly(plain)


@pytest.mark.parametrize("value", [QueryDict("tag=a&tag=b"), MultiValueDict({"tag": ["a"]})])
def test_a_dict_with_several_values_for_a_key_is_refused_with_both_ways_to_pass_it(value):
    message = refusal_of(value)

    assert f"argument 'value' is a {type(value).__name__}" in message
    assert "dict(data.lists())" in message
    assert "data.dict()" in message


def test_a_cookie_is_refused_since_its_value_is_not_among_its_items():
    assert "contains a value of type http.cookies.Morsel" in refusal_of(SimpleCookie("a=b"))


@pytest.mark.parametrize(
    "path", [Path("/srv/é x"), Path("a\udcff"), PurePosixPath("a/b"), PureWindowsPath("C:/a")]
)
def test_a_path_arrives_as_itself(path):
    assert exactly(carried({path: path})) == exactly({path: path})


def test_a_project_that_had_registered_a_type_that_is_now_carried_keeps_its_codec():
    register_type(type(Path()), "path", encode=str, decode=Path)
    register_type(OrderedDict, "ordered", encode=dict, decode=OrderedDict)

    assert codec.encode(Path("a"), LIMIT) == b'{"$:path":"a"}'
    assert type(carried(reordered())) is OrderedDict


class Planet(enum.Enum):
    EARTH = 1j  # a value that no job can carry


@dataclass(frozen=True, slots=True)
class Price:
    amount: Decimal
    currency: str = field(default="EUR", kw_only=True)


@dataclass(frozen=True, slots=True)
class Discount(Price):
    code: str = ""


@dataclass
class Invoice:
    prices: list[Price]
    euros: int
    rate: InitVar[int]
    number: int = field(init=False)

    def __post_init__(self, rate):
        self.euros *= rate
        self.number = self.euros + 1
        self.rate_used = rate

    @functools.cached_property
    def connection(self):
        return object()


@dataclass(init=False)
class Span:
    length: int

    def __init__(self, start, end):
        self.length = end - start


class Login(NamedTuple):
    user: str
    password: str = ""


class Header(NamedTuple):
    name: str
    value: str


class AdminLogin(Login):
    def __new__(cls, password):
        return super().__new__(cls, "admin", password)


@dataclass(frozen=True)
class Account:
    user: str
    password: str


@pytest.mark.parametrize(
    ("cls", "value"),
    [
        (Planet, Planet.EARTH),
        (Colour, Colour.RED),
        (Bits, Bits.READ | Bits.WRITE | 64),
        (Bits, Bits(0)),
        (Access, Access.READ | Access.ADMIN),
        (enum.Enum, Word.MAIL),
        (Price, Price(Decimal("9.90"), currency="CHF")),
        (Price, Discount(Decimal(1), "SALE")),
        (Span, Span(3, 10)),
        (Login, Login("ann", "x")),
        (Login, AdminLogin("x")),
    ],
    ids=repr,
)
def test_a_type_registered_without_a_codec_arrives_as_itself_and_so_does_a_subclass(cls, value):
    register_type(cls, "thing")

    arrived = carried(value)

    assert type(arrived) is type(value)
    assert arrived == value


def test_a_dataclass_arrives_in_the_state_that_it_had_with_those_nested_in_it():
    invoice = Invoice([Discount(Decimal(1))], euros=2, rate=100)
    assert invoice.connection
    register_type(Invoice, "invoice")
    assert "contains a value of type tests.core.test_conversions.Discount" in refusal_of(invoice)
    register_type(Price, "price")

    assert vars(carried(invoice)) == {
        "prices": [Discount(Decimal(1))],
        "euros": 200,
        "number": 201,
        "rate_used": 100,
    }


@pytest.mark.parametrize(
    ("cls", "stored", "value"),
    [(Price, {"amount": 1}, Price(1)), (Login, {"user": "ann"}, Login("ann"))],
)
def test_a_field_that_was_added_after_the_enqueue_gets_its_default(cls, stored, value):
    register_type(cls, "thing")

    assert codec.decode(json.dumps({"$:thing": stored}).encode()) == value


@pytest.mark.parametrize(
    ("cls", "stored", "complaint"),
    [
        (Price, {"$:thing": {}}, "gained amount, which needs a default"),
        (Login, {"$:thing": {"user": "a", "realm": "b"}}, "lost the field realm"),
        (Planet, {"$:thing": "PLUTO"}, "has no member PLUTO"),
        (Price, {"$:thing:os.system": {}}, "os.system, a subclass .* is not imported here"),
    ],
)
def test_a_value_that_no_longer_fits_its_class_is_an_error(cls, stored, complaint):
    register_type(cls, "thing")

    with pytest.raises(SerializationError, match=complaint):
        codec.decode(json.dumps(stored).encode())


def test_a_subclass_that_would_be_taken_for_a_namesake_is_refused():
    register_type(Account, "account")
    first, second = (type("Twin", (Account,), {}) for _ in range(2))

    assert type(carried(second("a", "b"))) is second
    assert "register_type() of its own" in refusal_of(first("a", "b"))


@pytest.mark.parametrize(
    ("cls", "functions"),
    [(complex, {}), (Price, {"encode": str}), (make_dataclass("Bag", ["a"], bases=(dict,)), {})],
)
def test_any_other_registration_needs_both_functions(cls, functions):
    with pytest.raises(ConfigurationError, match="both an encode and a decode"):
        register_type(cls, "thing", **functions)


@pytest.mark.parametrize(
    "value",
    [
        OrderedDict(password=SECRET),
        {enum.StrEnum("Field", "PASSWORD").PASSWORD: mark_safe(SECRET)},
        {"token": Path(SECRET)},
        Account("ann", SECRET),
        [Login("ann", SECRET)],
        AdminLogin(SECRET),
        [Header("Authorization", SECRET)],
        {Setting.PASSWORD: SECRET},
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_secret_inside_such_a_value_is_masked_on_pages_in_records_and_in_errors(value):
    register_type(Account, "account")
    register_type(Login, "login")
    register_type(Header, "header")
    register_type(Setting, "setting")
    payload, result = codec.encode_call([value], {}, {}, LIMIT), codec.encode(value, LIMIT)
    display, scrubber = Display(echo.name, payload), Scrubber(echo.name)
    assert SECRET.encode() in payload
    assert scrubber.may_find_any(payload.decode(), "")

    shown = [
        display.arguments(),
        display.result(result),
        *scrubber.scrub(payload.decode(), result.decode(), 1),
        Secrets(scrubber.quotable_values(payload)).hide_in_error(f"refused {SECRET}"),
        Secrets({"value": value}).hide_in_error(f"refused {SECRET}"),
    ]

    assert [text for text in shown if SECRET in text or "***" not in text] == []


@pytest.mark.parametrize("default", [Account("ann", SECRET), Login("ann", SECRET)])
def test_a_secret_inside_a_default_argument_is_known(default, scratch_registry):
    @delayed_task
    def sign_in(who=default):
        pass

    assert set(TaskSecrets(sign_in.name).defaults) == {SECRET}
