"""The results as Markdown."""

from tests.tools.benchmarks.peers.contenders import CONTENDERS
from tests.tools.benchmarks.peers.lines import LINES


def markdown(results):
    lines = [line for line in LINES.values() if results.line(line.key)]
    sections = [
        _section("Targets", "Each ratio is of two medians.", _targets(results, lines)),
        _section("Figures", "The median, and the least to the most.", _figures(results, lines)),
        _section(
            "CPU per job",
            "Microseconds of the worker's processes or the producer + Redis (+ PostgreSQL).",
            _cpu(results, lines),
        ),
        _section("Lateness", "Milliseconds. The extremes are of all runs.", _lateness(results)),
        "## Runs\n\n" + "\n".join([*_runs(results), *_failures(results, lines)]),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def number(value):
    """With three significant digits, or two decimals at most."""
    if abs(value) >= 99.95:
        return f"{float(f'{value:.3g}'):,.0f}"
    return f"{value:.{1 if abs(value) >= 9.995 else 2}f}"


def _targets(results, lines):
    yield ["Measure", "django-delayq", "Best peer", "Ratio", "Target", "Result"]
    for line in lines:
        ours, best = line.compared(results)
        if not ours:
            continue
        peer = f"{CONTENDERS[line.best_peer(results)].label} {_figure(best)}" if best else ""
        ratio = line.ratio(results) if line.multiple else None
        verdict = {True: "met", False: "**missed**", None: ""}[line.is_met(results)]
        if ratio is not None and ours.run != best.run:
            verdict += ", across two runs"
        times = "" if ratio is None else f"{ratio:.2f}\N{MULTIPLICATION SIGN}"
        yield [_title(line), _figure(ours), peer, times, _target(line), verdict]


def _target(line):
    if line.multiple:
        return f"{'≥' if line.is_rate else '≤'} {line.multiple:g}\N{MULTIPLICATION SIGN}"
    return f"≤ {line.ceiling:g}" if line.ceiling else ""


def _figures(results, lines):
    return _by_contender(results, lines, _title, lambda series: _figure(series) + _spread(series))


def _cpu(results, lines):
    def cell(series):
        medians = (series.median(figure) for figure in ("cpu", "redis_cpu", "database_cpu"))
        return " + ".join(number(median) for median in medians if median is not None)

    rates = [line for line in lines if line.is_rate]
    return _by_contender(results, rates, lambda line: line.label, cell)


def _lateness(results):
    yield ["Queue", "Least", "Median", "p99", "Most"]
    for name, contender in CONTENDERS.items():
        if (series := results.line("lateness").get(name)) and not series.error:
            least, most = min(series.values("least")), max(series.values("most"))
            figures = least, series.median("p50"), series.median(), most
            yield [contender.label, *map(number, figures)]


def _runs(results):
    for run, facts in results.runs_in_use().items():
        versions = ", ".join(f"{name} {version}" for name, version in facts["versions"].items())
        yield f"- {run}{', quick' if facts['quick'] else ''}: {facts['machine']}; {versions}."


def _failures(results, lines):
    for line in lines:
        for name, series in results.line(line.key).items():
            if series.error:
                reason = series.error.splitlines()[0]
                yield f'- {CONTENDERS[name].label} failed in "{line.label}": {reason}'


def _by_contender(results, lines, title, cell):
    yield ["Measure", *(contender.label for contender in CONTENDERS.values())]
    for line in lines:
        found = results.line(line.key)
        yield [title(line), *(cell(found[name]) if name in found else "" for name in CONTENDERS)]


def _title(line):
    return f"{line.label}, {line.unit}"


def _figure(series):
    first = series.readings[0]
    if series.error:
        return "failed"
    if series.median() is None:
        return f"{series.median('done'):g} of {first['jobs']} in {first['patience']} s"
    timers = f" with {first['timers']:,} waiting" if "timers" in first else ""
    return number(series.median()) + timers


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
