"""Tells which names are those of secrets, and keeps their values out of text."""

import functools
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from urllib.parse import quote, quote_plus

MASK = "***"

_WORDS = re.compile("[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_PART = re.compile(
    "apikey|authori[sz]ation|cardn(o|um)|cookie|credential|creditcard|pass(code|phrase|w)|"
    "privatekey|secret|session(id|key)|signature|token"
)
_SECRET_WORD = re.compile("auth|bearer|card|csc|cvc|cvv|dsn|jwt|otp|pan|pass|pin|pwd|ssn")
# Any other kind of key is taken for one that opens something. The "s" is that of S3.
_HARMLESS_KEY = re.compile(
    "business|cache|dedup|file|foreign|idempotency|lock|natural|object|order|partition|primary|"
    "public|routing|s|sort|storage"
)
_HARMLESS_ENDINGS = ("count", "id", "ids", "pk", "type")

_PASSWORD_IN_URL = re.compile(r"(://[^\s/:@]*:)[^\s/@]+(?=@)")
_PAIRS_IN_TEXT = (
    re.compile(r"""([?&]([\w.-]{1,60})=)[^\s&#'"]+"""),
    re.compile(r"""(['"]([\w.-]{1,60})['"]: ?b?['"])[^'"\n]+"""),
)

# The log goes where the admin's permissions do not reach, so it hides far more.
_SUSPECT_NAME = re.compile("api|auth|card|credential|key|pass|pin|secret|signature|token", re.I)
# Shorter text may well be part of an innocent word or number.
_DISTINCT_LENGTH = 8


def is_secret(name: object, declared: Collection[str] = ()) -> bool:
    """`declared` has the further names that a task gives, in lower case."""
    return isinstance(name, str) and (name.lower() in declared or _sounds_secret(name[:200]))


@functools.lru_cache(2048)
def _sounds_secret(name: str) -> bool:
    words = [word.lower() for word in _WORDS.findall(name)]
    if not words or (words[-1] in _HARMLESS_ENDINGS and words[-2:] != ["session", "id"]):
        return False
    if _SECRET_PART.search("".join(words)) or any(map(_SECRET_WORD.fullmatch, words)):
        return True
    return (
        words[-1] in ("key", "keys") and len(words) > 1 and not _HARMLESS_KEY.fullmatch(words[-2])
    )


class Secrets:
    """The values that some arguments have under the names of secrets, at any depth."""

    def __init__(self, arguments: object, declared: Collection[str] = ()) -> None:
        self._declared = declared
        found = _spellings(arguments, lambda name: is_secret(name, declared))
        self._spellings = sorted(set(filter(None, found)), key=len, reverse=True)

    def hide(self, text: str, *, short_too: bool = True) -> str:
        """`text` without them, nor the secrets in any URL or dict that it quotes."""
        for secret in self._spellings:
            if secret not in text:
                continue
            if len(secret) >= _DISTINCT_LENGTH:
                text = text.replace(secret, MASK)
            elif short_too:
                text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", MASK, text)
        text = _PASSWORD_IN_URL.sub(rf"\1{MASK}", text)
        for pair in _PAIRS_IN_TEXT:
            text = pair.sub(self._hide_value, text)
        return text

    def _hide_value(self, pair: re.Match[str]) -> str:
        return pair[1] + MASK if is_secret(pair[2], self._declared) else pair[0]


def mask(text: str, arguments: Mapping[str, object], declared: Collection[str] = ()) -> str:
    """For the log: `text` without any long text among `arguments`, or anything like a secret."""

    def is_suspect(name: object) -> bool:
        return bool(_SUSPECT_NAME.search(str(name))) or is_secret(name, declared)

    found = set(_spellings(arguments, is_suspect, any_of_length=_DISTINCT_LENGTH))
    for secret in sorted(filter(None, found), key=len, reverse=True):
        text = text.replace(secret, MASK)
    return Secrets({}, declared).hide(text)


def _spellings(
    value: object,
    is_hidden: Callable[[object], bool],
    any_of_length: int | None = None,
    under_secret: bool = False,
) -> Iterator[str]:
    items: Iterable[tuple[object, object]] = ()
    if isinstance(value, Mapping):
        items = value.items()
    elif isinstance(value, list | tuple | set | frozenset):
        items = ((None, item) for item in value)
    elif isinstance(value, str | bytes):
        if under_secret or (any_of_length and len(value) >= any_of_length):
            text = value if isinstance(value, str) else value.decode(errors="replace")
            yield from (text, repr(value).removeprefix("b")[1:-1], json.dumps(text)[1:-1])
            encoded = text.encode(errors="replace")
            yield from (quote(encoded), quote_plus(encoded))
    elif under_secret and value is not None and not isinstance(value, bool):
        yield str(value)
    for name, item in items:
        is_under = under_secret or (name is not None and is_hidden(name))
        yield from _spellings(item, is_hidden, any_of_length, is_under)
