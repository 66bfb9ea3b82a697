"""Reads a Redis URL as people, Celery and hosts' consoles write it. No message reveals the URL."""

import re
from urllib.parse import SplitResult, parse_qsl, urlencode, urlsplit

from ..exceptions import InvalidOption

_EXAMPLE = 'such as "redis://localhost:6379/1"'
_SCHEMES = {
    "redis": "redis",
    "rediss": "rediss",
    "unix": "unix",
    "valkey": "redis",
    "valkeys": "rediss",
    "redis+socket": "unix",
}
_OPTION_NAMES = {"virtual_host": "db", "tls": "ssl"}
_SWITCH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def unquoted(text: str) -> str:
    """Removes the white space and quotes that an environment file leaves around a value."""
    text = text.strip()
    return text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] in "'\"" else text


def read_redis_url(value: object, name: str) -> str:
    """The URL in the form that redis-py reads. `name` is the setting's, for error messages."""
    scheme, slashes, rest = unquoted(value if isinstance(value, str) else "").partition("://")
    if not slashes or scheme.lower() not in _SCHEMES:
        raise InvalidOption(f"{name} must be a redis://, rediss:// or unix:// URL, {_EXAMPLE}.")
    scheme = _SCHEMES[scheme.lower()]
    parts = _split(f"{scheme}://{rest}", name)
    options = _read_options(parts, name)
    if (switch := options.pop("ssl", None)) is not None:
        wants_tls = _SWITCH.get(switch.lower())
        if wants_tls is None or scheme == ("unix" if wants_tls else "rediss"):
            raise InvalidOption(
                f"{name} has an ssl option that does not fit {scheme}://. Remove it, and write "
                "rediss:// for TLS."
            )
        scheme = "rediss" if wants_tls else scheme
    if scheme != "rediss" and any(option.startswith("ssl_") for option in options):
        raise InvalidOption(
            f"{name} has ssl_ options, which {scheme}:// does not use. Write rediss:// for TLS, "
            "or remove them."
        )
    query = f"?{urlencode(options, safe='/')}" if options else ""
    return f"{scheme}://{parts.netloc}{parts.path}{query}"


def _split(url: str, name: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        server = parts.netloc.rpartition("@")[2]
        if parts.scheme != "unix":
            # A "?" or "#" in the password turns its start into the port, and pushes the host here.
            is_cut = "@" in re.sub("=[^&]*", "", parts.query) + parts.fragment
            if is_cut or parts.port == 0 or not re.fullmatch(r"/*[0-9]*/*", parts.path):
                raise ValueError
    except ValueError:
        raise InvalidOption(
            f"{name} has a port or a database that is no number. Write a URL {_EXAMPLE}, "
            "and percent-encode the password."
        ) from None
    if parts.scheme == "unix":
        if server or not parts.path:
            raise InvalidOption(
                f'{name} needs three slashes and a path, as in "unix:///run/redis.sock?db=1".'
            )
    # redis-py would use localhost and 6379, which may well be another Redis.
    elif not parts.hostname or server.endswith(":"):
        raise InvalidOption(
            f"{name} has no {'port after its colon' if parts.hostname else 'host'}. Is an "
            f"environment variable empty? Write a URL {_EXAMPLE}."
        )
    elif re.search(r"""[\s'"]""", server):
        raise InvalidOption(f"{name} has a space or a quote in its host. Write a URL {_EXAMPLE}.")
    return parts


def _read_options(parts: SplitResult, name: str) -> dict[str, str]:
    """The query's options. redis-py would silently drop one of two that disagree."""
    options: dict[str, str] = {}
    for given, value in parse_qsl(parts.query):
        option = _OPTION_NAMES.get(given.strip(), given.strip())
        if options.setdefault(option, value) != value:
            raise InvalidOption(f"{name} has the option {option!r} twice. Keep one of them.")
    in_path = "" if parts.scheme == "unix" else parts.path.strip("/")
    if in_path and options.get("db", in_path).lstrip("0") != in_path.lstrip("0"):
        raise InvalidOption(f"{name} has one database in its path and another in db=. Keep one.")
    return options
