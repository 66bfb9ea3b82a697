import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.packaging.installs import CHECKOUT, clean_environment

pytestmark = pytest.mark.slow

CALLS = Path(__file__).with_name("calls.py")


def test_a_user_s_mypy_rejects_the_wrong_calls_and_accepts_the_right_ones(tmp_path):
    expected = {
        (number, marker[1])
        for number, line in enumerate(CALLS.read_text().splitlines(), start=1)
        if (marker := re.search(r"# error: (\S+)$", line))
    }
    # mypy takes what is on PYTHONPATH as installed, and so reads its types only given py.typed.
    shutil.copytree(CHECKOUT / "django_delayq", tmp_path / "installed" / "django_delayq")
    shutil.copy(CALLS, tmp_path)

    mypy = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--config-file=", "--output=json", CALLS.name],
        cwd=tmp_path,
        env=clean_environment(PYTHONPATH=str(tmp_path / "installed")),
        capture_output=True,
        text=True,
    )

    assert mypy.returncode == 1, mypy.stdout + mypy.stderr
    reports = [json.loads(line) for line in mypy.stdout.splitlines()]
    errors = {(each["line"], each["code"]) for each in reports if each["severity"] == "error"}
    assert errors == expected, mypy.stdout
