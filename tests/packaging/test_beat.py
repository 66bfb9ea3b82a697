"""The migration guide's script moves django-celery-beat's rows.

That package has an environment of its own, since it allows only the Djangos that it knows.
"""

import shutil
from pathlib import Path

import pytest

from tests.manual import pages
from tests.packaging import installs

pytestmark = pytest.mark.slow


def test_the_guides_script_moves_beats_rows_with_no_run_doubled_or_missed(wheel, tmp_path):
    python = installs.install(f"{wheel}[testing]", "django-celery-beat", folder=tmp_path)
    project = shutil.copytree(Path(__file__).with_name("beat_project"), tmp_path / "project")
    [script] = pages.blocks(pages.section(pages.DOCS / "how-to" / "migrating.md", "5. Beat"))
    (project / "from_beat.py").write_text(script.text)

    output = installs.run(
        python, "-m", "django", "test", "scenario", "--settings=settings", cwd=project
    )

    assert "Found 5 test(s)" in output
