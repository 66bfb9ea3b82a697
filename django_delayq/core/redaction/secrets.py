"""Recognizes the names of secrets, and masks their values in text."""

import functools
import json
import operator
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from inspect import Signature
from itertools import chain, repeat, takewhile
from urllib.parse import quote, quote_plus

from ..conversions import fields_of

MASK = "***"

_NAME = re.compile(r"[\w.-]{1,60}")
_WORDS = re.compile("[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_PART = re.compile(
    "apikey|authori[sz]ation|cardn(o|um)|cookie|credential|creditcard|pass(code|phrase|w)|"
    "privatekey|secret|session(id|key)|signature|token"
)
_SECRET_WORD = re.compile("auth|bearer|card|csc|cvc|cvv|dsn|jwt|otp|pan|pass|pin|pwd|ssn")
# Any other "..._key" is treated as a credential. The "s" is for "s3_key".
_HARMLESS_KEY = re.compile(
    "business|cache|dedup|file|foreign|idempotency|lock|natural|object|order|partition|primary|"
    "public|routing|s|sort|storage"
)
_HARMLESS_ENDINGS = ("count", "id", "ids", "pk", "type")

_PASSWORD_IN_URL = re.compile(r"(://[^\s/:@]*:)[^\s/@]+(?=@)")
# Pairs of patterns, for a name with its separator and for the value after it. They cover query
# strings, and dicts, calls and lists of pairs as Python or JSON writes them.
_QUOTED = r"""(?<=')(?:\\.|[^'\\\n])++|(?<=")(?:\\.|[^"\\\n])++"""
_PAIRS_IN_TEXT = (
    (re.compile(r"[?&]([\w.-]{1,60})="), re.compile(r"""[^\s&#'"]+""")),
    (re.compile(r"""['"]([\w.-]{1,60})['"]: ?b?['"]"""), re.compile(_QUOTED)),
    (re.compile(r"""(?<![\w?&])(\w{1,60})=b?['"]"""), re.compile(_QUOTED)),
    (
        re.compile(r"""(?:[(\[]|[)\]], ?)[(\[]b?['"]([\w.-]{1,60})['"], ?b?['"]"""),
        re.compile(_QUOTED),
    ),
)

# Logs are not protected by the admin's permissions, so they mask far more names.
_LOG_SECRET_NAME = re.compile("api|auth|card|credential|key|pass|pin|secret|signature|token", re.I)
# Shorter text may well be part of an innocent word or number.
_DISTINCT_LENGTH = 8
_MAX_PARTS = 100
# An error may show just the start or the end of a secret. Fewer characters could be "postgres://".
_PART_LENGTH = 12
_NEVER_ESCAPED = re.compile(r"[\w.-]*", re.ASCII)


def is_secret(name: object, declared: Collection[str] = ()) -> bool:
    """Whether a name suggests a secret, or is in `declared`, the task's own in lower case."""
    if isinstance(name, bytes):
        name = name.decode(errors="replace")
    return isinstance(name, str) and (name.lower() in declared or _looks_secret(name[:200]))


def is_pair(items: object) -> bool:
    """Whether `items` is a name and a text, like an HTTP header and unlike `("card", 120)`."""
    match items:
        case (str() | bytes() as name, str() | bytes()):
            text = name if isinstance(name, str) else name.decode(errors="replace")
            return bool(_NAME.fullmatch(text))
    return False


@functools.lru_cache(2048)
def _looks_secret(name: str) -> bool:
    words = [word.lower() for word in _WORDS.findall(name)]
    if not words or (words[-1] in _HARMLESS_ENDINGS and words[-2:] != ["session", "id"]):
        return False
    if _SECRET_PART.search("".join(words)) or any(map(_SECRET_WORD.fullmatch, words)):
        return True
    return (
        words[-1] in ("key", "keys") and len(words) > 1 and not _HARMLESS_KEY.fullmatch(words[-2])
    )


class Secrets:
    """Masks, in text, the values that `arguments` holds under secret names at any depth."""

    def __init__(self, arguments: object, declared: Collection[str] = ()) -> None:
        self._declared = declared
        self._spellings = _spellings(_values(arguments, lambda name: is_secret(name, declared)))

    def hide_in_error(self, text: str) -> str:
        """Like `hide`, but also masks a secret of which only the start or the end appears."""
        text = self.hide(text)
        for secret in self._spellings:
            if len(secret) > _PART_LENGTH:
                text = _without_starts(text, secret)
                if secret[-_PART_LENGTH:] in text:
                    text = _without_starts(text[::-1], secret[::-1])[::-1]
        return text

    def hide(self, text: str, *, short_too: bool = True) -> str:
        """Masks the known secrets, and any named as such in a URL or dict within the text."""
        for secret in self._spellings:
            if secret not in text:
                continue
            if len(secret) >= _DISTINCT_LENGTH:
                text = text.replace(secret, MASK)
            elif short_too:
                text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", MASK, text)
        text = _PASSWORD_IN_URL.sub(rf"\1{MASK}", text)
        for lead, value in _PAIRS_IN_TEXT:
            text = "".join(self._without_values(text, lead, value))
        return text

    def _without_values(
        self, text: str, lead: re.Pattern[str], value: re.Pattern[str]
    ) -> Iterator[str]:
        """Masks the values of secret names. Other values are searched too, for nested secrets."""
        at = 0
        for name in lead.finditer(text):
            is_hidden = name.end() > at and is_secret(name[1], self._declared)
            if is_hidden and (found := value.match(text, name.end())):
                yield text[at : found.start()] + MASK
                at = found.end()
        yield text[at:]


def _without_starts(text: str, secret: str) -> str:
    kept, *rests = text.split(secret[:_PART_LENGTH])
    tail = secret[_PART_LENGTH:]
    shared = (sum(takewhile(bool, map(operator.eq, rest, tail))) for rest in rests)
    return MASK.join([kept, *(rest[count:] for rest, count in zip(rests, shared, strict=True))])


def mask(text: str, arguments: object, declared: Collection[str] = ()) -> str:
    """Strict masking for logs: also hides every long string argument, and more names' values."""

    def is_hidden(name: object) -> bool:
        return bool(_LOG_SECRET_NAME.search(str(name))) or is_secret(name, declared)

    for secret in _spellings(_values(arguments, is_hidden, any_of_length=_DISTINCT_LENGTH)):
        text = text.replace(secret, MASK)
    return Secrets(arguments, declared).hide_in_error(text)


def secret_defaults(signature: Signature, declared: Collection[str]) -> list[str | bytes]:
    """The secrets in a task's default arguments. Short ones, such as "basic", are left out."""
    parameters = signature.parameters.values()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    plain = {
        name: value
        for name, value in defaults.items()
        if isinstance(value, str | bytes | dict | list | tuple) or fields_of(value)
    }
    found = _values(plain, lambda name: is_secret(name, declared))
    return [value for value in found if len(value) >= _DISTINCT_LENGTH]


def _values(
    value: object,
    is_hidden: Callable[[object], bool],
    any_of_length: int | None = None,
    under_secret: bool = False,
) -> Iterator[str | bytes]:
    items: Iterable[tuple[object, object]] = ()
    if isinstance(value, Mapping):
        items = value.items()
    elif isinstance(value, list | tuple | set | frozenset):
        pairs = filter(is_pair, value)
        items = chain((fields_of(value) or {}).items() or zip(repeat(None), value), pairs)
    elif isinstance(value, str | bytes):
        if under_secret or (any_of_length and len(value) >= any_of_length):
            yield value
        if under_secret:
            # An error may drop the "Bearer", and an exception group indents each line of a key.
            parts = value.split(maxsplit=_MAX_PARTS)
            yield from (part for part in parts if len(part) >= _DISTINCT_LENGTH)
    elif fields := fields_of(value):
        items = fields.items()
    elif under_secret and value is not None and not isinstance(value, bool):
        yield str(value)
    for name, item in items:
        is_under = under_secret or (name is not None and is_hidden(name))
        yield from _values(item, is_hidden, any_of_length, is_under)


def _spellings(values: Iterable[str | bytes]) -> list[str]:
    """Every way the values may appear in text, longest first, since one may contain another."""
    forms = {form for value in set(values) if value for form in _forms(value)}
    return sorted(forms, key=len, reverse=True)


def _forms(value: str | bytes) -> Iterator[str]:
    """The value as it is, and as Python, JSON and URLs escape it."""
    text = value if isinstance(value, str) else value.decode(errors="replace")
    yield text
    if _NEVER_ESCAPED.fullmatch(text):
        return
    encoded = value if isinstance(value, bytes) else value.encode(errors="replace")
    yield from (quote(encoded), quote(encoded, safe=""), quote_plus(encoded))
    yield from (json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1])
    for shown in {repr(text)[1:-1], ascii(text)[1:-1], repr(encoded)[2:-1]}:
        # Within longer text its quotes may be escaped, and an error's repr escapes it all again.
        for form in {shown, shown.replace("'", "\\'")}:
            doubled = form.replace("\\", "\\\\")
            yield from (form, doubled, doubled.replace("'", "\\'"))
