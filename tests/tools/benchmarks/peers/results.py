"""Readings by line and contender. A later run replaces only those that it takes again."""

import json
import statistics
from dataclasses import dataclass, field


@dataclass
class Series:
    """One contender's readings for one line, and the name of the run that took them."""

    run: str
    readings: list[dict] = field(default_factory=list)

    @property
    def error(self):
        return next((reading["error"] for reading in self.readings if "error" in reading), None)

    def values(self, figure="value"):
        return [reading[figure] for reading in self.readings if reading.get(figure) is not None]

    def median(self, figure="value"):
        """None unless every reading has the figure, so that a bad run cannot be averaged away."""
        values = self.values(figure)
        return statistics.median(values) if values and len(values) == len(self.readings) else None


class Results:
    def __init__(self):
        # By each run's name, its machine and versions.
        self.runs = {}
        self._lines = {}

    @classmethod
    def load(cls, path):
        results = cls()
        if path.exists():
            stored = json.loads(path.read_text())
            results.runs = stored["runs"]
            results._lines = {
                key: {name: Series(**series) for name, series in line.items()}
                for key, line in stored["lines"].items()
            }
        return results

    def save(self, path):
        stored = {"runs": self.runs_in_use(), "lines": self._lines}
        draft = path.with_suffix(".tmp")
        draft.write_text(json.dumps(stored, indent=1, default=vars) + "\n")
        draft.replace(path)

    def add(self, run, key, name, reading):
        line = self._lines.setdefault(key, {})
        if name not in line or line[name].run != run:
            line[name] = Series(run)
        line[name].readings.append(reading)

    def line(self, key):
        return self._lines.get(key, {})

    def runs_in_use(self):
        used = {series.run for line in self._lines.values() for series in line.values()}
        return {run: facts for run, facts in self.runs.items() if run in used}
