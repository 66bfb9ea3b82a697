"""`make messages` updates the catalogue, and compiles it once the new strings are translated."""

import ast
import re
from pathlib import Path

import polib
import pytest
from django.utils.translation import templatize

import django_delayq
from tests.admin.browser import DEAD_LETTERS
from tests.admin.tour import set_the_scene

PACKAGE = Path(django_delayq.__file__).parent
CHINESE = PACKAGE / "locale/zh_Hans/LC_MESSAGES/django.po"
STRING = r"""u?(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
CALL_IN_TEMPLATE = re.compile(rf"\b(?:_|n?p?gettext)\({STRING}(?:, {STRING})*")


def marked_strings():
    """Each as its context and its singular."""
    sources = [path.read_text() for path in PACKAGE.rglob("*.py")]
    for path in PACKAGE.rglob("*.html"):
        sources += [f"{call})" for call in CALL_IN_TEMPLATE.findall(templatize(path.read_text()))]
    for node in (node for source in sources for node in ast.walk(ast.parse(source))):
        name = getattr(getattr(node, "func", None), "id", "")
        if re.fullmatch("_|n?p?gettext(_lazy)?", name):
            texts = [given.value for given in node.args if isinstance(given, ast.Constant)]
            yield (texts[0], texts[1]) if "pgettext" in name else (None, texts[0])


def translations(entries):
    return {(each.msgctxt, each.msgid): each.msgstr or each.msgstr_plural[0] for each in entries}


def test_every_marked_string_is_translated_and_compiled():
    written = translations(polib.pofile(CHINESE).translated_entries())

    assert written.keys() == set(marked_strings())
    assert translations(polib.mofile(str(CHINESE.with_suffix(".mo")))) == written


def test_each_translation_has_the_placeholders_and_the_markup_of_its_original():
    fixed_parts = re.compile(r"%\(\w+\)[sd]|<[^>]+>").findall

    for (_, original), text in translations(polib.pofile(CHINESE)).items():
        assert sorted(fixed_parts(text)) == sorted(fixed_parts(original)), original


@pytest.mark.django_db(transaction=True)
@pytest.mark.usefixtures("backoffice", "nightly")
def test_every_page_opens_in_chinese(operator, settings):
    urls = set_the_scene()
    settings.LANGUAGE_CODE = "zh-hans"

    assert [url for url in urls if "作业队列" not in operator.open(url).text] == []
    assert "已丢弃 1 条死信。" in operator.open(DEAD_LETTERS).press("丢弃").press("是的，丢弃").text  # noqa: RUF001
