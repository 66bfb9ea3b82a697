"""The comparison's arithmetic and reports, which need none of the peers."""

from xml.etree import ElementTree

import pytest

from tests.tools.benchmarks.peers import chart, tables
from tests.tools.benchmarks.peers.results import Results
from tests.tools.benchmarks.peers.targets import Target


def measured(key, results=None, run="first", **contenders):
    """Each contender's readings are values, or dicts with more than a value."""
    results = results or Results()
    results.runs[run] = {"machine": "2 cores", "versions": {"Redis": "8"}, "quick": False}
    for name, readings in contenders.items():
        for reading in readings:
            results.add(run, key, name, reading if type(reading) is dict else {"value": reading})
    return results


def targets_table(results):
    """The cells of the report's first table, without its head."""
    lines = tables.markdown(results).split("\n\n")[2].splitlines()[2:]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]


@pytest.mark.parametrize(
    ("target", "ours", "rival", "ratio", "is_met"),
    [
        (Target("drain", 4), 1200, "huey", 4, True),
        (Target("drain", 4), 1197, "huey", 3.99, False),
        (Target("bytes", 1), 200, "rq", 1, True),
        (Target("bytes", 1), 202, "rq", 1.01, False),
        (Target("bytes", 1, ["huey"]), 270, "huey", 0.9, True),
        (Target("bytes", 250, []), 250, None, None, True),
        (Target("bytes", 250, []), 251, None, None, False),
    ],
)
def test_a_target_is_judged_by_medians_against_its_best_rival(target, ours, rival, ratio, is_met):
    results = measured(target.key, delayq=[1, ours, 9000], huey=[290, 300, 310], rq=[9, 200, 5000])
    assert target.rival(results) == rival
    assert target.ratio(results) == pytest.approx(ratio)
    assert target.is_met(results) is is_met


def test_bullmq_is_shown_but_is_no_rival():
    results = measured("async", delayq=[600], blitzq=[300], bullmq=[900])
    [[_, _, fastest, _, ratio, _, verdict]] = targets_table(results)
    assert (fastest, ratio[:4], verdict) == ("BlitzQ 300", "2.00", "met")
    assert "| BullMQ on Node | 900 |" in tables.markdown(results)


def test_the_report_leads_with_the_default_drain_beside_both_kinds_of_peer():
    results = measured("drain", delayq=[900], blitzq=[300])
    measured("default", results, delayq=[150], tasksdb=[10], procrastinate=[25])
    assert [(row[2], row[4][:4], row[6]) for row in targets_table(results)] == [
        ("BlitzQ 300", "0.50", "**missed**"),
        ("Procrastinate 25.0", "6.00", "met"),
        ("BlitzQ 300", "3.00", "**missed**"),
    ]


def test_ten_workers_are_judged_against_our_one_once_that_is_measured():
    results = measured("steady-10", delayq=[260], dramatiq=[100])
    assert targets_table(results)[0][6] == ""
    measured("steady", results, delayq=[200])
    [*_, ratio, _, verdict] = targets_table(results)[1]
    assert (ratio[:4], verdict) == ("1.30", "**missed**")


@pytest.mark.parametrize(("least", "is_met"), [(0.1, True), (-0.1, False)])
def test_one_early_timer_misses_the_target(least, is_met):
    runs = [{"value": 1, "least": each} for each in (0.5, least, 0.5)]
    assert Target("lateness", 1).is_met(measured("lateness", delayq=runs, celery=[3])) is is_met


def test_one_run_that_loses_a_job_is_not_averaged_away():
    runs = [{"value": each, "done": 19, "jobs": 20, "patience": 100} for each in (17, None, 19)]
    assert "| 19 of 20 in 100 s |" in tables.markdown(measured("kill", delayq=runs))


def test_a_later_run_replaces_only_what_it_measures_and_the_table_says_so(tmp_path):
    path = tmp_path / "results.json"
    measured("drain", delayq=[500, 600], huey=[300]).save(path)
    measured("drain", Results.load(path), "second", delayq=[1500]).save(path)
    results = Results.load(path)
    assert results.line("drain")["delayq"].values() == [1500]
    assert Target("drain", 5).ratio(results) == 5
    assert "| met, across two runs |" in tables.markdown(results)


def test_a_peer_that_fails_is_reported_and_the_others_are_drawn_to_scale():
    failure = {"value": None, "error": "TrialFailed: no worker"}
    results = measured("drain", delayq=[1200], huey=[300], rq=[9000, failure])
    assert targets_table(results)[0][2::4] == ["Huey 300", "**missed**, without RQ"]
    assert 'RQ failed in "Drain, sync, lean": TrialFailed: no worker' in tables.markdown(results)
    bars = ElementTree.fromstring(chart.svg(results)).findall(".//{*}rect")
    ours, huey = (float(bar.get("width")) for bar in bars)
    assert ours / huey == pytest.approx(4, abs=0.01)
