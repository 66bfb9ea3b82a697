"""A reader can look up every public name."""

import re

import pytest
from django.dispatch import Signal

import django_delayq
from django_delayq import admin, metrics, models, signals
from django_delayq.core.options import JobOptions, TaskOptions
from tests.manual import pages

REFERENCE = pages.DOCS / "reference.md"


def names_in(text):
    return set(re.findall(r"`(\w+)`", text))


@pytest.mark.parametrize("module", [django_delayq, admin, metrics, models])
def test_the_reference_has_every_exported_name(module):
    assert set(module.__all__) - names_in(REFERENCE.read_text()) == set()


def test_the_reference_has_every_signal():
    declared = {name for name, value in vars(signals).items() if isinstance(value, Signal)}

    assert declared - names_in(REFERENCE.read_text()) == set()


@pytest.mark.parametrize(("options", "column"), [(TaskOptions, 2), (JobOptions, 3)])
def test_the_reference_says_where_each_option_goes(options, column):
    rows = [line.split("|") for line in pages.section(REFERENCE, "Options").strip().splitlines()]

    listed = {name for row in rows if row[column].strip() == "yes" for name in names_in(row[1])}

    assert listed == options.__optional_keys__
