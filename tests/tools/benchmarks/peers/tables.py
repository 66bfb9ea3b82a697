"""The results as Markdown."""

import statistics

from tests.tools.benchmarks.peers.contenders import CONTENDERS, OURS
from tests.tools.benchmarks.peers.lines import LINES
from tests.tools.benchmarks.peers.targets import TARGETS, best

_TIMES = "\N{MULTIPLICATION SIGN}"


def markdown(results):
    keys = [key for key in LINES if results.line(key)]
    sections = [
        _section(
            "Targets",
            "At default settings, unless a row says lean. Each ratio is of two medians.",
            _targets(results),
        ),
        _section(
            "Figures",
            "The median, and the least to the most. CPU is µs a job, in the workers or producer.",
            _figures(results, keys),
        ),
        _section("Lateness", "Milliseconds. The extremes are of all runs.", _lateness(results)),
        _section("Steady load", "Medians, at 100 jobs a second.", _steady_loads(results, keys)),
        _section("Our tables and indexes", "After `VACUUM FULL`.", _record_parts(results)),
        "## Runs\n\n" + "\n".join([*_runs(results), *_failures(results, keys)]),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def number(value):
    """With three significant digits, or two decimals at most."""
    if abs(value) >= 99.95:
        return f"{float(f'{value:.3g}'):,.0f}"
    return f"{value:.{1 if abs(value) >= 9.995 else 2}f}"


def _targets(results):
    yield ["Measure", "django-delayq", "Best Python peer", "Beside", "Ratio", "Target", "Result"]
    for target in TARGETS:
        if not (ours := results.line(target.key).get(OURS)):
            continue
        line, rival, ratio = LINES[target.key], target.rival(results), target.ratio(results)
        peers_key = target.key if rival == OURS else target.rivals_key
        beside = _named(results, target.rivals_key, rival)
        if rival and target.against:
            beside += f" ({LINES[target.against].label})"
        yield [
            _title(target.key),
            _figure(ours),
            _named(results, peers_key, best(results, peers_key)),
            beside,
            "" if ratio is None else f"{ratio:.2f}{_TIMES}",
            f"{'≥' if line.is_rate else '≤'} {target.bound:.3g}{_TIMES if target.rivals else ''}",
            _verdict(results, target),
        ]


def _verdict(results, target):
    verdict = {True: "met", False: "**missed**", None: ""}[target.is_met(results)]
    if target.ratio(results) is None:
        return verdict
    rivals = results.line(target.rivals_key)
    if results.line(target.key)[OURS].run != rivals[target.rival(results)].run:
        verdict += ", across two runs"
    if failed := [name for name in target.rivals if name in rivals and rivals[name].error]:
        verdict += f", without {' and '.join(CONTENDERS[name].label for name in failed)}"
    return verdict


def _named(results, key, name):
    return f"{CONTENDERS[name].label} {_figure(results.line(key)[name])}" if name else ""


def _figures(results, keys):
    yield ["Measure", "Queue", "Figure", "CPU", "In Redis", "In PostgreSQL"]
    for key in keys:
        for row, (label, series) in enumerate(_in_order(results, key)):
            medians = (series.median(part) for part in ("cpu", "redis_cpu", "database_cpu"))
            cpu = ["" if median is None else number(median) for median in medians]
            yield ["" if row else _title(key), label, _figure(series) + _spread(series), *cpu]


def _steady_loads(results, keys):
    yield ["Measure", "Queue", "From enqueue to start, ms", "Redis commands a job"]
    for key in keys:
        for label, series in _in_order(results, key):
            if (wait := series.median("wait")) is not None:
                counts = (sum(commands.values()) for commands in series.values("commands"))
                yield [LINES[key].label, label, number(wait), number(statistics.median(counts))]


def _record_parts(results):
    yield ["Table or index", "Bytes a job"]
    if (series := results.line("records").get(OURS)) and not series.error:
        parts = series.readings[0]["parts"]
        for name in sorted(parts, key=parts.get, reverse=True):
            yield [f"`{name}`", number(parts[name])]


def _lateness(results):
    yield ["Queue", "Least", "Median", "p99", "Most"]
    for label, series in _in_order(results, "lateness"):
        if not series.error:
            least, most = min(series.values("least")), max(series.values("most"))
            figures = least, series.median("p50"), series.median(), most
            yield [label, *map(number, figures)]


def _runs(results):
    for run, facts in results.runs_in_use().items():
        versions = ", ".join(f"{name} {version}" for name, version in facts["versions"].items())
        yield f"- {run}{', quick' if facts['quick'] else ''}: {facts['machine']}; {versions}."


def _failures(results, keys):
    for key in keys:
        for label, series in _in_order(results, key):
            if series.error:
                yield f'- {label} failed in "{LINES[key].label}": {series.error.splitlines()[0]}'


def _in_order(results, key):
    """Each contender's label and series, ours first."""
    found = results.line(key)
    return [(each.label, found[name]) for name, each in CONTENDERS.items() if name in found]


def _title(key):
    return f"{LINES[key].label}, {LINES[key].unit}"


def _figure(series):
    first = series.readings[0]
    if series.error:
        return "failed"
    if series.median() is None:
        return f"{series.median('done'):g} of {first['jobs']} in {first['patience']} s"
    size = f" with {first['timers']:,} waiting" if "timers" in first else ""
    size += f", scaled from {first['records']:,}" if "records" in first else ""
    return number(series.median()) + size


def _spread(series):
    values = series.values()
    if series.median() is None or len(values) < 2:
        return ""
    return f" ({number(min(values))} to {number(max(values))})"


def _section(heading, explanation, table):
    head, *rows = table
    if not rows:
        return None
    text = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    text.insert(1, "|---" * len(head) + "|")
    return "\n".join([f"## {heading}", "", explanation, "", *text])
