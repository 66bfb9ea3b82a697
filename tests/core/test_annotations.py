"""Annotations that name what only a type checker imports."""

import importlib
import sys

import pytest

from django_delayq.core import codec
from django_delayq.testing._pytest_plugin import delayq  # noqa: F401 - not the installed copy
from tests.backend.framework import BACKEND, PACKAGE

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("scratch_registry")]

# Python 3.14 evaluates an annotation only when it is read, so people stop quoting them.
FUTURE = "" if sys.version_info >= (3, 14) else "from __future__ import annotations"
SOURCE = f"""{FUTURE}
from dataclasses import dataclass
from typing import TYPE_CHECKING

from django.db import transaction
from {PACKAGE} import task

from django_delayq import delayed_task, register_type

if TYPE_CHECKING:
    from flour import Grams


@dataclass
class Loaf:
    weight: Grams


register_type(Loaf, "loaf")


@delayed_task
@transaction.atomic
def weigh(loaf: Loaf, password: Grams | None = None) -> Grams:
    return loaf.weight


@task
def double(weight: Grams) -> Grams:
    return weight * 2
"""


def test_they_are_never_evaluated(package, settings, monkeypatch, delayq):  # noqa: F811
    settings.TASKS = {"default": {"BACKEND": BACKEND}}
    for table in ("_ENCODERS", "_DECODERS"):
        monkeypatch.setattr(codec, table, dict(getattr(codec, table)))
    (package / "scales.py").write_text(SOURCE)
    scales = importlib.import_module("bakery.scales")

    job, result = scales.weigh.enqueue(scales.Loaf(500), "hunter2"), scales.double.enqueue(2)
    delayq.run()

    result.refresh()
    assert (job.result(), result.return_value) == (500, 4)
    with pytest.raises(TypeError, match=r"It takes \(loaf, password=…\)"):
        scales.weigh.enqueue()
