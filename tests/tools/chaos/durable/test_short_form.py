"""The second part of `make chaos`, with few workflows: every kind of fault once."""

import re
import subprocess
import sys

import pytest

from tests.support.workers import ROOT
from tests.tools.chaos.durable.verdict import LoopCount, OrderCount, RaceCount, Restart

pytestmark = [pytest.mark.timeout(400), pytest.mark.slow]

# A few hundred runs can miss these by chance.
RARE = {OrderCount.LATE, OrderCount.DEPLOYED}


def test_workflows_races_and_a_loop_keep_their_promises_through_faults(tmp_path):
    command = [sys.executable, "-m", "tests.tools.chaos", "--workflows", "200"]
    log = tmp_path / "output"
    with (
        log.open("wb") as file,
        subprocess.Popen(command, cwd=ROOT, stdout=file, stderr=file) as run,
    ):
        try:
            run.wait()
        finally:
            # Unlike a kill, this lets it end its servers and workers.
            run.terminate()

    output = log.read_text()
    assert run.returncode == 0, output
    rows = re.findall(r"^  (\S.*?) +([\d,]+)$", output, re.MULTILINE)
    figures = {name: int(number.replace(",", "")) for name, number in rows}
    assert [count for count in OrderCount if not figures[count] and count not in RARE] == []
    assert figures[Restart.DEPLOY] == 1
    assert figures[RaceCount.PAYMENTS] + figures[RaceCount.TIMEOUTS] == 100
    assert figures[LoopCount.ONCE] == 10_000
    assert figures[LoopCount.ATTEMPTS] >= 4
