"""The results as an SVG of small bar charts, in colours that read on white and on black."""

from html import escape
from typing import NamedTuple

from tests.tools.benchmarks.peers.contenders import CONTENDERS, OURS
from tests.tools.benchmarks.peers.lines import LINES
from tests.tools.benchmarks.peers.tables import number
from tests.tools.benchmarks.peers.targets import best

# Default settings first.
_PANELS = [
    "default",
    "checkout",
    "default-enqueue",
    "lateness",
    "drain",
    "async",
    "steady",
    "enqueue",
]

_INK, _OUR_COLOUR, _PEERS_COLOUR = "#737c87", "#2f7de1", "#9aa3ad"
_WIDTH, _LABELS, _BARS = 450, 165, 215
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
    note = (
        "django-delayq is at default settings, unless a chart says lean. "
        "A bar is the median, and its line spans the runs."
    )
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
    """The best first."""

    def bar(line, name, suffix=""):
        series = results.line(line)[name]
        label, values = CONTENDERS[name].label + suffix, series.values()
        return _Bar(label, series.median(), min(values), max(values), name == OURS)

    bars = [bar(key, name) for name, each in results.line(key).items() if each.median() is not None]
    if key == "default" and bars and (fastest := best(results, "drain")):
        bars.append(bar("drain", fastest, ", no records"))
    return sorted(bars, key=lambda bar: bar.value, reverse=LINES[key].is_rate)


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
