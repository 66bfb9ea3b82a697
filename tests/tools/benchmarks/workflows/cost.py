"""The CPU that a workflow of three no-op steps takes, from its enqueue to its record."""

import statistics
import time
from collections import Counter, defaultdict
from contextlib import ExitStack

from tests.tools.benchmarks.peers.contenders import OURS
from tests.tools.benchmarks.scale.tables import Table, spread
from tests.tools.benchmarks.workflows.site import ABSURD, DBOS, PATIENCE, Site

# What has ended, by each engine's own tables.
_ENDED = {
    OURS: "django_delayq_jobrecord WHERE state = 'succeeded'",
    DBOS: "dbos.workflow_status WHERE status = 'SUCCESS'",
    ABSURD: "absurd.t_default WHERE state = 'completed'",
}
_FORMS = [(steps, has_key) for steps in ("plain", "atomic") for has_key in (False, True)]
_WARM_UP = 20


def measure(contenders, quick):
    turns, runs = (1, 50) if quick else (3, 300)
    readings, started = defaultdict(list), Counter(contenders)  # each has had its ping
    with ExitStack() as stack:
        sites = [stack.enter_context(Site(contender)) for contender in contenders]
        trials = [(site, *form) for form in _FORMS for site in sites if _has(site, form[0])]
        for site in sites:
            site.start()
        for size in [_WARM_UP] + [runs] * turns:
            for site, steps, has_key in trials:
                started[site.contender] += size
                reading = _turn(site, steps, has_key, size, started[site.contender])
                readings[site.contender, steps, has_key].append(reading)
    measured = {trial: each[1:] for trial, each in readings.items()}
    return Table(
        "A workflow of three steps",
        f"The median of {turns} turns of {runs} runs. The parts are in the caller + the worker + "
        "PostgreSQL + Redis.",
        ["Steps", "Key", "", "CPU a run", "Its parts", "SQL statements", "Ours as a share"],
        [_row(measured, *trial) for trial in measured],
    )


def _has(site, steps):
    return steps == "plain" or site.contender != ABSURD


def _turn(site, steps, has_key, runs, total):
    """Each role's milliseconds of CPU for one run, and then the run's statements."""
    keys = [str(total - n) if has_key else None for n in range(runs)]
    statements, before = site.traffic()["statements"], site.cpu_by_role()
    site.ask("call_each", "start", [[steps, key, total] for key in keys])
    # Polling from the start would add to PostgreSQL's CPU.
    site.wait_for("last", PATIENCE)
    deadline = time.monotonic() + PATIENCE
    while site.sql(f"SELECT COUNT(*) FROM {_ENDED[site.contender]}") != [(total,)]:
        assert time.monotonic() < deadline, f"Runs have not ended:\n{site.worker.output}"
        time.sleep(0.05)
    spent = [now - then for then, now in zip(before, site.cpu_by_role(), strict=True)]
    statements = site.traffic()["statements"] - statements
    return [seconds * 1000 / runs for seconds in spent], statements / runs


def _row(measured, contender, steps, has_key):
    def totals(name):
        return [sum(parts) for parts, _ in measured[name, steps, has_key]]

    turns = sorted(measured[contender, steps, has_key], key=lambda turn: sum(turn[0]))
    parts, statements = turns[len(turns) // 2]
    share = statistics.median(totals(OURS)) / statistics.median(totals(contender))
    return [
        *(steps.capitalize(), "Yes" if has_key else "No", Site.contenders[contender].label),
        spread(totals(contender), "ms", 2),
        " + ".join(f"{part:.2f}" for part in (parts if contender == OURS else parts[:-1])),
        f"{statements:.1f}",
        "" if contender == OURS else f"{share:.2f}",
    ]
