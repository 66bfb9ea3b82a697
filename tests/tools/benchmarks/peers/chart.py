"""The results as an SVG of small bar charts, in colours that read on white and on black."""

from html import escape
from typing import NamedTuple

from tests.tools.benchmarks.peers.contenders import CONTENDERS, OURS
from tests.tools.benchmarks.peers.lines import LINES
from tests.tools.benchmarks.peers.tables import number

_PANELS = ["drain", "async", "enqueue", "bulk", "lateness", "bytes-timer"]
_AUDITED = {"audit-sqlite": "with audit, SQLite", "audit-postgres": "with audit, PostgreSQL"}

_INK, _OUR_COLOUR, _PEERS_COLOUR = "#737c87", "#2f7de1", "#9aa3ad"
_WIDTH, _LABELS, _BARS = 430, 150, 210
_HEADING, _ROW, _GAP = 28, 21, 18


class _Bar(NamedTuple):
    label: str
    value: float
    least: float
    most: float
    is_ours: bool


def svg(results):
    panels = [(LINES[key], bars) for key in _PANELS if (bars := _bars(results, key))]
    shapes, top = [], 0
    for start in range(0, len(panels), 2):
        pair = panels[start : start + 2]
        for column, (line, bars) in enumerate(pair):
            shift = f'<g transform="translate({column * _WIDTH} {top})">'
            shapes += [shift, *_panel(line, bars), "</g>"]
        top += _HEADING + _ROW * max(len(bars) for _, bars in pair) + _GAP
    note = "One worker process each. A bar is the median, and its line spans the runs."
    size = f'width="{2 * _WIDTH}" height="{top + 16}" viewBox="0 0 {2 * _WIDTH} {top + 16}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img" fill="{_INK}"',
            ' font-family="Helvetica, Arial, sans-serif" font-size="13">',
            "<title>django-delayq beside other task queues</title>",
            *shapes,
            f'<text x="4" y="{top + 8}" font-size="12">{note}</text>',
            "</svg>\n",
        ]
    )


def _bars(results, key):
    """The best first, but ours with audit stay under ours without."""

    def bar(label, name, series):
        values = series.values()
        return _Bar(label, series.median(), min(values), max(values), name == OURS)

    def measured(key):
        return {name: each for name, each in results.line(key).items() if each.median() is not None}

    bars = [bar(CONTENDERS[name].label, name, series) for name, series in measured(key).items()]
    bars.sort(key=lambda bar: bar.value, reverse=LINES[key].is_rate)
    if key == "drain":
        after = next((at + 1 for at, each in enumerate(bars) if each.is_ours), 0)
        bars[after:after] = [
            bar(label, OURS, series)
            for audited, label in _AUDITED.items()
            for series in measured(audited).values()
        ]
    return bars


def _panel(line, bars):
    hint = f"{line.unit}, {'more' if line.is_rate else 'less'} is better"
    yield (
        f'<text x="4" y="16"><tspan font-size="14" font-weight="bold">{escape(line.label)}</tspan>'
        f'<tspan dx="8">{hint}</tspan></text>'
    )
    scale = _BARS / max(abs(bar.most) for bar in bars)
    for row, bar in enumerate(bars):
        y = _HEADING + row * _ROW
        length, least, most = (max(at * scale, 1) for at in (bar.value, bar.least, bar.most))
        colour = _OUR_COLOUR if bar.is_ours else _PEERS_COLOUR
        text = f'y="{y + 12}"' + (f' fill="{colour}"' if bar.is_ours else "")
        yield f'<text x="{_LABELS - 8}" {text} text-anchor="end">{escape(bar.label)}</text>'
        yield f'<rect x="{_LABELS}" y="{y}" width="{length:.1f}" height="15" fill="{colour}"/>'
        yield f'<path d="M{_LABELS + least:.1f} {y + 7.5}h{most - least:.1f}" stroke="{_INK}"/>'
        yield f'<text x="{_LABELS + most + 6:.1f}" {text}>{number(bar.value)}</text>'
