"""Results as Markdown."""

import statistics
from typing import NamedTuple


class Table(NamedTuple):
    title: str
    method: str
    header: list[str]
    rows: list[list[str]]

    def __str__(self):
        lines = [f"| {' | '.join(cells)} |" for cells in (self.header, *self.rows)]
        lines.insert(1, "|---" * len(self.header) + "|")
        return "\n".join([f"### {self.title}", "", self.method, "", *lines])


def spread(values, unit, digits=0):
    """The median, and the least to the most."""
    least, median, most = (f"{pick(values):,.{digits}f}" for pick in (min, statistics.median, max))
    return f"{median} {unit}" + (f" ({least} to {most})" if len(values) > 1 else "")
