import re

import pytest

from django_delayq.broker.connection import scripts

LUA = scripts._LUA
LIBRARY = "\n".join(file.read_text() for file in (LUA / "lib").glob("*.lua"))
DEFINITION = re.compile(r"^ *(?:local )?function (\w+)", re.MULTILINE)


def source_of(name):
    return re.sub(r"--.*", "", scripts.script(name).source.decode())


@pytest.mark.parametrize("name", sorted(file.stem for file in LUA.glob("*.lua")))
def test_a_script_has_every_shared_function_that_it_calls(name):
    source = source_of(name)
    shared = set(re.findall(r"^function (\w+)", LIBRARY, re.MULTILINE))
    called = set(re.findall(r"(?<![.\w])(\w+)\(", source))
    parameters = set(re.findall(r"\w+", " ".join(re.findall(r"function \w*\((.*?)\)", source))))

    assert called & shared <= set(DEFINITION.findall(source)) | parameters


def test_a_script_goes_without_the_functions_that_it_never_calls():
    assert "owned_by" in DEFINITION.findall(source_of("exchange"))
    assert "owned_by" not in source_of("enqueue_plain")
