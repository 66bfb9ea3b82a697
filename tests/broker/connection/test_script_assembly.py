"""Lints each assembled script with Lua's own compilers. `make script NAME=...` prints one."""

import json
import re
import subprocess
import sys

from django_delayq.broker.connection import scripts

# Redis runs Lua 5.1, but only Lua 5.5's compiler can refuse an undeclared global. They need a
# process of their own: once fakeredis has loaded Lua 5.1's symbols globally, Lua 5.5 crashes.
COMPILE = """
import json, sys
from lupa import lua51, lua55

PROVIDED = (
    "global<const> ARGV, KEYS, cjson, redis, math, string, table, "
    "error, ipairs, next, pairs, pcall, select, tonumber, tostring, type, unpack "
)
old, new = lua51.LuaRuntime().globals(), lua55.LuaRuntime().globals()
errors = {}
for name, source in json.load(sys.stdin).items():
    for result in new.load(PROVIDED + source, "=line"), old.loadstring(source, "=line"):
        if isinstance(result, tuple):
            errors[name] = result[1]
print(json.dumps(errors))
"""


def source_of(name):
    """The first line has Redis's flags, which are not Lua."""
    return "--" + scripts.script(name).source.decode()


def compile_errors(sources):
    command = [sys.executable, "-c", COMPILE]
    return json.loads(subprocess.check_output(command, input=json.dumps(sources), text=True))


def test_every_script_compiles_and_uses_only_the_globals_that_redis_provides():
    sources = {file.stem: source_of(file.stem) for file in scripts._LUA.glob("*.lua")}

    assert "exchange" in sources
    assert compile_errors(sources) == {}


def test_the_lint_finds_planted_mistakes():
    mistakes = {
        "'expier' not declared": ("return expire(job)", "return expier(job)"),
        "'claimed' not declared": ("local claimed, wait, flags,", "claimed, wait, flags,"),
        "const variable 'type'": ("defer_wakeups = true", "type = true"),
        "more than 200 local variables": ("defer_wakeups = true", "local a " * 200),
    }
    source = source_of("exchange")

    errors = compile_errors({text: source.replace(*edit) for text, edit in mistakes.items()})

    for complaint in mistakes:
        assert complaint in errors[complaint]


def test_a_script_goes_without_the_functions_that_it_never_calls():
    assert "function due_time" in source_of("exchange")
    assert "due_time" not in re.sub(r"--.*", "", source_of("renew_leases"))


def test_a_section_goes_without_what_only_a_later_one_calls():
    shortcut, general = source_of("exchange").split("= exchange_plain(")

    assert "function transition" in general
    assert "transition" not in re.sub(r"--.*", "", shortcut)
