"""A reader can look up every public name."""

import re

import pytest
from django.core.management import load_command_class
from django.dispatch import Signal

import django_delayq
from django_delayq import admin, exceptions, metrics, models, signals, testing
from django_delayq.core.conf import _READERS
from django_delayq.core.options import JobOptions, TaskOptions
from tests.manual import pages

REFERENCE = pages.DOCS / "reference"


def read(page):
    return (REFERENCE / page).read_text()


def names_in(text):
    return set(re.findall(r"`(\w+)`", text))


def names_of_rows(text):
    return names_in(" ".join(re.findall(r"^\| (.*?) \|", text, re.MULTILINE)))


@pytest.mark.parametrize("module", [django_delayq, admin, metrics, models, testing])
def test_the_reference_has_every_exported_name(module):
    errors = names_in(read("exceptions.md")) & set(vars(exceptions))

    assert set(module.__all__) - names_in(read("api.md")) - errors == set()


@pytest.mark.parametrize("name", ["Task", "Job", "KeyHandle", "Queue", "CurrentJob", "ContextHook"])
def test_the_reference_has_a_signature_for_every_member(name):
    members = {member for member in dir(getattr(django_delayq, name)) if member[0] != "_"}
    [signatures] = pages.blocks(pages.section(REFERENCE / "api.md", f"`{name}`"))

    assert members - set(re.findall(r"\w+", signatures.text)) == set()


def test_the_reference_has_every_signal():
    declared = {name for name, value in vars(signals).items() if isinstance(value, Signal)}

    assert names_of_rows(read("signals.md")) == declared


@pytest.mark.parametrize(
    ("options", "title"), [(TaskOptions, "Task options"), (JobOptions, "Job options")]
)
def test_the_reference_says_where_each_option_goes(options, title):
    listed = names_of_rows(pages.section(REFERENCE / "options.md", title))

    assert listed == options.__optional_keys__


def test_the_reference_has_every_setting():
    assert names_of_rows(read("settings.md").split("\n## ")[0]) == set(_READERS)


@pytest.mark.parametrize("model", [models.JobRecord, models.JobEvent, models.Schedule])
def test_the_reference_has_every_field_of_the_models(model):
    fields = {field.name for field in model._meta.fields if not field.auto_created}
    listed = names_of_rows(pages.section(REFERENCE / "models.md", f"`{model.__name__}`"))

    assert fields - listed == set()


def test_the_reference_has_every_flag_of_the_worker():
    def flags(text):
        return set(re.findall(r"--[a-z][a-z-]+", text))

    def usage(app, command):
        return load_command_class(app, command).create_parser("", command).format_usage()

    own = flags(usage("django_delayq", "runqueue")) - flags(usage("django.core", "flush"))

    assert flags(pages.section(REFERENCE / "commands.md", "`runqueue`")) == own
