"""The comparison's arithmetic and reports, which need none of the peers."""

from xml.etree import ElementTree

import pytest

from tests.tools.benchmarks.peers import chart, tables
from tests.tools.benchmarks.peers.lines import LINES
from tests.tools.benchmarks.peers.results import Results


def measured(key, results=None, run="first", **contenders):
    """Each contender's readings are values, or dicts with more than a value."""
    results = results or Results()
    results.runs[run] = {"machine": "2 cores", "versions": {"Redis": "8"}, "quick": False}
    for name, readings in contenders.items():
        for reading in readings:
            results.add(run, key, name, reading if type(reading) is dict else {"value": reading})
    return results


@pytest.mark.parametrize(
    ("key", "ours", "best", "ratio", "is_met"),
    [
        ("drain", 1200, "huey", 4, True),
        ("drain", 1197, "huey", 3.99, False),
        ("bytes", 200, "rq", 1, True),
        ("bytes", 202, "rq", 1.01, False),
    ],
)
def test_a_target_is_judged_by_medians_against_the_best_peer(key, ours, best, ratio, is_met):
    results = measured(key, delayq=[1, ours, 9000], huey=[290, 300, 310], rq=[190, 200, 5000])
    line = LINES[key]
    assert line.best_peer(results) == best
    assert line.ratio(results) == pytest.approx(ratio)
    assert line.is_met(results) is is_met


def test_a_drain_with_audit_is_judged_against_the_peers_lean_rate():
    results = measured("audit-sqlite", delayq=[150])
    assert LINES["audit-sqlite"].is_met(results) is None
    measured("drain", results, delayq=[900], huey=[300])
    assert LINES["audit-sqlite"].ratio(results) == 0.5


@pytest.mark.parametrize(("least", "is_met"), [(0.1, True), (-0.1, False)])
def test_one_early_timer_misses_the_target(least, is_met):
    runs = [{"value": 1, "least": each} for each in (0.5, least, 0.5)]
    assert LINES["lateness"].is_met(measured("lateness", delayq=runs, celery=[3])) is is_met


def test_one_run_that_loses_a_job_misses_the_target():
    assert LINES["kill"].is_met(measured("kill", delayq=[17, 18, 19]))
    assert LINES["kill"].is_met(measured("kill", delayq=[17, None, 19])) is False


def test_a_later_run_replaces_only_what_it_measures_and_the_table_says_so(tmp_path):
    path = tmp_path / "results.json"
    measured("drain", delayq=[500, 600], huey=[300]).save(path)
    measured("drain", Results.load(path), "second", delayq=[1500]).save(path)
    results = Results.load(path)
    assert results.line("drain")["delayq"].values() == [1500]
    assert LINES["drain"].ratio(results) == 5
    assert "| met, across two runs |" in tables.markdown(results)


def test_a_peer_that_fails_is_reported_and_the_others_are_drawn_to_scale():
    failure = {"value": None, "error": "TrialFailed: no worker"}
    results = measured("drain", delayq=[1200], huey=[300], rq=[9000, failure])
    assert LINES["drain"].best_peer(results) == "huey"
    assert 'RQ failed in "Drain, sync, lean": TrialFailed: no worker' in tables.markdown(results)
    bars = ElementTree.fromstring(chart.svg(results)).findall(".//{*}rect")
    ours, huey = (float(bar.get("width")) for bar in bars)
    assert ours / huey == pytest.approx(4)
