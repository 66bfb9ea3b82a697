"""Lints each assembled script with Lua's own compilers. `make script NAME=...` prints one."""

import re

import pytest
from lupa import lua51, lua55

from django_delayq.broker.connection import scripts

# The globals of Redis's Lua that scripts may use.
PROVIDED = (
    "ARGV, KEYS, cjson, redis, math, string, table, "
    "ipairs, next, pairs, pcall, select, tonumber, tostring, type, unpack"
)


def source_of(name):
    """The first line has Redis's flags, which are not Lua."""
    return "--" + scripts.script(name).source.decode()


def compile_error(source):
    """Redis runs Lua 5.1, but only Lua 5.5's compiler can refuse an undeclared global."""
    for load, text in [
        (lua51.LuaRuntime().globals().loadstring, source),
        (lua55.LuaRuntime().globals().load, f"global<const> {PROVIDED} {source}"),
    ]:
        if isinstance(result := load(text, "=script"), tuple):
            return result[1]
    return None


@pytest.mark.parametrize("name", sorted(file.stem for file in scripts._LUA.glob("*.lua")))
def test_a_script_compiles_and_uses_only_the_globals_that_redis_provides(name):
    assert compile_error(source_of(name)) is None


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("return expire(job)", "return expier(job)", "'expier' not declared"),
        ("local claimed, wait, flags =", "claimed, wait, flags =", "'claimed' not declared"),
        ("defer_wakeups = true", "type = true", "const variable 'type'"),
        ("defer_wakeups = true", "local a " * 200, "more than 200 local variables"),
    ],
    ids=["typo", "missing local", "overwritten global", "too many locals"],
)
def test_the_lint_finds_a_planted_mistake(right, wrong, complaint):
    assert complaint in compile_error(source_of("exchange").replace(right, wrong))


def test_a_script_goes_without_the_functions_that_it_never_calls():
    assert "function owned_by" in source_of("exchange")
    assert "owned_by" not in re.sub(r"--.*", "", source_of("enqueue_plain"))
