"""`make bench ARGS=--workflows` at a small size and without the peers. No figure is judged."""

import pytest

from tests.tools.benchmarks.peers.contenders import OURS
from tests.tools.benchmarks.workflows import cost, running, waiting
from tests.tools.benchmarks.workflows.latency import percentiles

pytestmark = [pytest.mark.timeout(300), pytest.mark.slow]


def test_the_cost_covers_both_kinds_of_step_with_and_without_a_key():
    table = cost.measure([OURS], quick=True)

    assert [row[:2] for row in table.rows] == [
        [steps, key] for steps in ("Plain", "Atomic") for key in ("No", "Yes")
    ]


def test_real_runs_wake_among_copies_that_the_worker_takes_for_waiting_runs():
    table = waiting.measure([10, 1000], quick=True)

    assert table.header == ["", "10", "1,000"]
    assert all(cell.endswith(" ms") for row in table.rows[:2] for cell in row[1:])


def test_cancels_are_noticed_and_loops_end():
    table = running.measure(quick=True)

    assert [row[1].split()[-1] for row in table.rows] == ["ms", "ms", "rows/s", "rows/s"]


def test_p99_leaves_out_the_slowest_hundredth():
    assert percentiles(range(500, 0, -1)) == "250.5 / 495.0 / 500.0 ms"
