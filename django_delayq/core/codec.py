"""Encodes arguments and results as JSON. A value keeps its type or its base type, or is refused.

A type that JSON lacks is written as an object with one key that starts with `$`, such as
`{"$decimal": "9.90"}`. A user's dict that looks like that is itself written as `$dict`.
"""

import base64
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import partial
from http.cookies import Morsel
from pathlib import Path, PosixPath, PurePosixPath, PureWindowsPath, WindowsPath
from typing import Any, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

from django.db.models import Choices, Model, QuerySet

from ..exceptions import ConfigurationError, SerializationError
from . import conversions
from .job import RESULT, Failure, read_overrides
from .text import class_name
from .time_values import to_zoneinfo

T = TypeVar("T")

MAX_DEPTH = 50

# The override that marks a masked payload, and the tag that marks a masked result.
# No release has a decoder for the tag, so none can mistake a masked result for the real one.
MASKED_CALL, MASKED_RESULT = "masked", "$masked"

# Python refuses to turn very long ints into decimal text, at 640 digits if so configured.
_MAX_PLAIN_INT_BITS = 2000
_SURROGATE = re.compile("[\ud800-\udfff]")

_BUILT_IN = (type(None), bool, int, float, str, bytes, list, tuple, dict, set, frozenset)
_ENCODERS: dict[type, tuple[str, Callable[[Any], Any]]] = {}
_DECODERS: dict[str, Callable[[Any], Any]] = {
    "$dict": dict,
    "$int": lambda digits: int(digits, 16),
    "$float": float,
    "$str": lambda text: base64.b64decode(text).decode(errors="surrogatepass"),
    "$bytes": base64.b64decode,
    "$tuple": tuple,
    "$set": set,
    "$frozenset": frozenset,
    "$path": Path,
    "$posixpath": PurePosixPath,
    "$windowspath": PureWindowsPath,
}
# These are not in _ENCODERS, so that a project may register them under a name of its own.
_PATH_TAGS: dict[type, str] = {
    PosixPath: "$path",
    WindowsPath: "$path",
    PurePosixPath: "$posixpath",
    PureWindowsPath: "$windowspath",
}


def register_type(
    cls: type[T],
    name: str,
    *,
    encode: Callable[[T], Any] | None = None,
    decode: Callable[[Any], T] | None = None,
) -> None:
    """Allow instances of `cls` and its subclasses in arguments and results.

    An enum, a dataclass or a named tuple needs no `encode` and `decode`, and arrives as itself.
    `name` is stored with each value, so it has to stay the same while such jobs exist.
    """
    if not isinstance(cls, type) or not isinstance(name, str) or not re.fullmatch(r"[\w.]+", name):
        raise ConfigurationError(
            f"register_type takes a class and a name such as 'money', not {cls!r} and {name!r}."
        )
    # The colon keeps projects' names apart from the built-in ones, present and future.
    tag = f"$:{name}"
    if cls in _BUILT_IN or (cls in _ENCODERS and _ENCODERS[cls][0] != tag):
        raise ConfigurationError(f"{class_name(cls)} is already carried. Register it only once.")
    if cls not in _ENCODERS and tag in _DECODERS:
        raise ConfigurationError(f"The type name {name!r} is taken. Choose another.")
    if encode is None and decode is None and conversions.is_convertible(cls):
        encode, decode = conversions.to_data, partial(conversions.from_data, cls)
    if not callable(encode) or not callable(decode):
        raise ConfigurationError(
            f"register_type needs both an encode and a decode function for {class_name(cls)}. "
            "Only an enum, a dataclass or a named tuple can do without the two."
        )
    _add(cls, tag, encode, decode)


def _add(cls: type[T], tag: str, encode: Callable[[T], Any], decode: Callable[[Any], T]) -> None:
    _ENCODERS[cls] = tag, encode
    _DECODERS[tag] = decode


def _encode_time(value: datetime | time) -> str | list[Any]:
    if value.tzinfo is not None and not isinstance(value.tzinfo, (timezone, ZoneInfo)):
        value = _in_zoneinfo(value)
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    if zone is None and not value.fold:
        return value.isoformat()
    return [(value.replace(tzinfo=None) if zone else value).isoformat(), zone, value.fold]


def _in_zoneinfo(value: datetime | time) -> datetime | time:
    """Swaps another library's time zone for the `ZoneInfo` of that name, if the offsets agree."""
    if value.tzinfo and (zone := to_zoneinfo(value.tzinfo)) and zone.key != "UTC":
        # pytz does not set `fold` in the hour that the clocks repeat.
        for fold in (value.fold, 1 - value.fold):
            if (swapped := value.replace(tzinfo=zone, fold=fold)).utcoffset() == value.utcoffset():
                return swapped
    return value


def _decode_time(cls: type[datetime | time], stored: str | list[Any]) -> Any:
    if isinstance(stored, str):
        return cls.fromisoformat(stored)
    text, zone, fold = stored
    value = cls.fromisoformat(text)
    return value.replace(tzinfo=ZoneInfo(zone) if zone else value.tzinfo, fold=fold)


_add(Decimal, "$decimal", str, Decimal)
_add(UUID, "$uuid", str, UUID)
_add(date, "$date", date.isoformat, date.fromisoformat)
_add(time, "$time", _encode_time, lambda stored: _decode_time(time, stored))
_add(datetime, "$datetime", _encode_time, lambda stored: _decode_time(datetime, stored))
_add(
    timedelta, "$timedelta", lambda t: [t.days, t.seconds, t.microseconds], lambda p: timedelta(*p)
)


class EncodeError(Exception):
    """A value cannot be encoded. The message reads on from the value's name: "is too big"..."""

    def __init__(self, reason: str, argument: int | str | None = None) -> None:
        super().__init__(reason)
        self.argument = argument


class _Flattener:
    """Turns values into JSON's types, and gives up as soon as they are certain to be too big."""

    __slots__ = ("limit", "room")

    def __init__(self, limit: int) -> None:
        self.limit = self.room = limit

    def flatten(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        self.room -= len(value) + 1 if kind is str or kind is bytes else 1
        if self.room < 0:
            raise self.too_big()
        if kind is str:
            if value.isascii() or not _SURROGATE.search(value):
                return value
            return {"$str": base64.b64encode(value.encode(errors="surrogatepass")).decode()}
        if kind is int:
            if (bits := value.bit_length()) <= _MAX_PLAIN_INT_BITS:
                self.room -= bits // 4
                return value
            return {"$int": self.flatten(f"{value:x}")}
        if value is None or kind is bool:
            return value
        if kind is float:
            return value if math.isfinite(value) else {"$float": repr(value)}
        if kind is bytes:
            return {"$bytes": base64.b64encode(value).decode()}
        if depth >= MAX_DEPTH:
            raise EncodeError(
                f"is nested more than {MAX_DEPTH} levels deep, or contains itself. Flatten it."
            )
        return self._flatten_composite(value, kind, depth + 1)

    def _flatten_composite(self, value: Any, kind: type, depth: int) -> Any:
        flatten = self.flatten
        if kind is list:
            return [flatten(item, depth) for item in value]
        if kind is dict:
            pairs = [(flatten(key, depth), flatten(item, depth)) for key, item in value.items()]
            if all(type(key) is str for key, _ in pairs) and not (
                len(pairs) == 1 and pairs[0][0].startswith("$")
            ):
                return dict(pairs)
            return {"$dict": pairs}
        if kind is tuple or kind is set or kind is frozenset:
            return {f"${kind.__name__}": [flatten(item, depth) for item in value]}
        if kind in _ENCODERS:
            tag, encode = _ENCODERS[kind]
            return {tag: flatten(encode(value), depth)}
        return self._flatten_subclass(value, kind, depth)

    def _flatten_subclass(self, value: Any, kind: type, depth: int) -> Any:
        flatten = self.flatten
        for base in kind.__mro__:
            if base in _ENCODERS and _ENCODERS[base][0].startswith("$:"):
                tag, encode = _ENCODERS[base]
                if encode is conversions.to_data:
                    tag = f"{tag}:{_subclass_name(base, kind)}"
                return {tag: flatten(encode(value), depth)}
        if kind in _PATH_TAGS:
            return {_PATH_TAGS[kind]: flatten(str(value), depth)}
        if issubclass(kind, Choices):
            return flatten(value.value, depth)
        if (plain := conversions.to_plain(value)) is not value:
            return flatten(plain, depth)
        if issubclass(kind, list):
            return self._flatten_composite(value, list, depth)
        # The items of a QueryDict or of a cookie are only a part of its data.
        if issubclass(kind, dict) and not hasattr(kind, "getlist") and not issubclass(kind, Morsel):
            return self._flatten_composite(value, dict, depth)
        # freezegun's dates are subclasses. So is pandas's Timestamp, which can be more precise.
        if issubclass(kind, datetime):
            if not getattr(value, "nanosecond", 0):
                return {"$datetime": flatten(_encode_time(value), depth)}
        elif issubclass(kind, date):
            return {"$date": flatten(date.isoformat(value), depth)}
        raise EncodeError(f"{'is' if depth == 1 else 'contains'} {_describe(value)}")

    def dump(self, flat: Any) -> bytes:
        encoded = _to_json(flat).encode()
        if len(encoded) > self.limit:
            raise self.too_big()
        return encoded

    def too_big(self) -> EncodeError:
        return EncodeError(
            f"is too big: the limit is {self.limit:,} bytes. Store the data and pass a reference "
            'to it, or raise DELAYQ["MAX_PAYLOAD"].'
        )


def _subclass_name(base: type, cls: type) -> str:
    name = class_name(cls)
    if conversions.find_subclass(base, name) is not cls or not conversions.is_convertible(cls):
        raise EncodeError(
            f"has a value of type {name}, which could not be rebuilt as a subclass of "
            f"{class_name(base)}. Give it a django_delayq.register_type() of its own."
        )
    return name


def _describe(value: object) -> str:
    if isinstance(value, Model):
        return (
            f"a model instance ({value._meta.label}). "
            f"Pass its primary key, {value._meta.model_name}.pk, and load it in the task."
        )
    if isinstance(value, QuerySet):
        return (
            f"a queryset ({value.model._meta.label}). Pass the primary keys, "
            'list(queryset.values_list("pk", flat=True)), and load them in the task.'
        )
    if isinstance(value, dict) and hasattr(value, "getlist"):
        return (
            f"a {type(value).__name__}, which can have several values for a key. Pass "
            "dict(data.lists()) for all of them, or data.dict() for the last of each."
        )
    return (
        f"a value of type {class_name(type(value))}, which cannot be carried. "
        "Pass plain data, or add the type with django_delayq.register_type()."
    )


def _decode_tagged(item: dict[str, Any]) -> Any:
    if len(item) == 1:
        [(tag, value)] = item.items()
        if tag.startswith("$"):
            return _DECODERS[tag](value) if tag in _DECODERS else _decode_subclass(tag, value)
    return item


def _decode_subclass(tag: str, data: Any) -> Any:
    """Decodes a value whose tag is "$:<registered name>:<the subclass's name>"."""
    name, _, subclass = tag.lstrip("$:").partition(":")
    base = next((cls for cls, (known, _) in _ENCODERS.items() if known == f"$:{name}"), None)
    if base is None or not subclass:
        raise LookupError(f"the type {name!r} is not registered here")
    if cls := conversions.find_subclass(base, subclass):
        return conversions.from_data(cls, data)
    raise LookupError(f"{subclass}, a subclass of the type {name!r}, is not imported here")


_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_read_tagged = json.JSONDecoder(object_hook=_decode_tagged).raw_decode
_read_plain = json.JSONDecoder().raw_decode


def _encode_simple(values: Sequence[object], limit: int) -> str | None:
    """Fast path: the comma-separated JSON of ints and ASCII strings, or None for any other value.

    Most calls pass only ids and words, and setting up json's encoder costs more than writing them.
    """
    texts = []
    for value in values:
        if type(value) is int and value.bit_length() <= _MAX_PLAIN_INT_BITS:
            text = str(value)
        elif type(value) is str and len(value) < limit and value.isascii():
            text = _to_json(value)
        else:
            return None
        limit -= len(text) + 1
        if limit < 0:
            return None
        texts.append(text)
    return ",".join(texts)


def flatten(value: object, limit: int) -> Any:
    return _Flattener(limit).flatten(value)


def canonical(flat: Any) -> str:
    """The text of a flattened value, whatever the order of its sets and dicts."""
    if isinstance(flat, list | tuple):
        return f"[{','.join(map(canonical, flat))}]"
    if not isinstance(flat, dict):
        return json.dumps(flat)
    if len(flat) == 1 and (tag := next(iter(flat))) in ("$set", "$frozenset", "$dict"):
        return f"{tag}[{','.join(sorted(map(canonical, flat[tag])))}]"
    return f"{{{','.join(sorted(map(canonical, flat.items())))}}}"


def dump(flat: Any, limit: int) -> bytes:
    return _Flattener(limit).dump(flat)


def encode(value: object, limit: int) -> bytes:
    if plain := _encode_simple([value], limit):
        return plain.encode()
    flattener = _Flattener(limit)
    return flattener.dump(flattener.flatten(value))


def decode(encoded: bytes) -> Any:
    try:
        text = encoded.decode()
        value, end = _read_tagged(text) if "$" in text else _read_plain(text)
    except Exception as error:
        raise SerializationError(f"The stored value cannot be read: {error}") from error
    if end < len(text):
        raise SerializationError("The stored value cannot be read: more text follows it.")
    return value


def decode_result(job_id: str, outcome: bytes) -> Any:
    """Decodes a successful job's return value. Raises if it was refused or has been masked."""
    if failure := Failure.from_outcome(outcome):
        raise SerializationError(f"Job {job_id} succeeded, but {failure.message}")
    encoded = outcome.removeprefix(RESULT)
    if is_masked_result(encoded):
        raise masked_result_error(job_id)
    return decode(encoded) if outcome else None


def masked_result_error(job_id: str) -> SerializationError:
    return SerializationError(
        f"Job {job_id} succeeded, but its result held a secret, which only Redis keeps, for "
        "keep_result. Read it sooner, raise keep_result, or return an id instead of the secret."
    )


def is_masked_result(encoded: bytes) -> bool:
    if not encoded.startswith(b'{"%s":' % MASKED_RESULT.encode()):
        return False
    # A dict returned by the task can start the same way, but then has more keys.
    with suppress(RecursionError, ValueError):
        return len(json.loads(encoded)) == 1
    return False


class Call(NamedTuple):
    """A job's payload. `overrides` holds those options of `using()` that apply to each attempt."""

    args: list[Any]
    kwargs: dict[str, Any]
    overrides: dict[str, Any]


def encode_call(
    args: Sequence[object], kwargs: Mapping[str, object], overrides: Mapping[str, Any], limit: int
) -> bytes:
    """Encodes a payload as `[args, kwargs, overrides]`, without the empty parts at its end."""
    if not kwargs and not overrides and (plain := _encode_simple(args, limit - len("[[]]"))):
        return f"[[{plain}]]".encode()
    flattener = _Flattener(limit)
    flat_args, flat_kwargs = [], {}
    argument: int | str = 0
    try:
        for argument, value in enumerate(args):  # noqa: B007 (it names the culprit below)
            flat_args.append(flattener.flatten(value))
        for argument, value in kwargs.items():
            flat_kwargs[argument] = flattener.flatten(value)
    except EncodeError as refusal:
        raise EncodeError(str(refusal), argument) from None
    if not kwargs and not overrides:
        return flattener.dump([flat_args])
    # `**kwargs` admits any text as a name, also one that would be read as a tag.
    named: Any = flat_kwargs
    if not all(map(str.isidentifier, flat_kwargs)):
        named = {"$dict": [(flattener.flatten(name), flat) for name, flat in flat_kwargs.items()]}
    return flattener.dump([flat_args, named, overrides] if overrides else [flat_args, named])


def masked_at(payload: bytes) -> object:
    """The job's version when its payload was masked, or None if the payload is the original."""
    # Most payloads need no parsing.
    return read_overrides(payload).get(MASKED_CALL) if MASKED_CALL.encode() in payload else None


def decode_call(payload: bytes) -> Call:
    parts = decode(payload)
    # Fast path for the usual form, because `match` would take longer than parsing the JSON.
    if type(parts) is list and len(parts) == 1 and type(parts[0]) is list:
        return Call(parts[0], {}, {})
    match parts:
        case [list(args), dict(kwargs)]:
            return Call(args, kwargs, {})
        case [list(args), dict(kwargs), dict(overrides)]:
            return Call(args, kwargs, overrides)
    raise SerializationError("The stored value cannot be read: it holds no arguments.")
