"""Delays, in milliseconds, as a table's cell."""

import math
import statistics


def percentiles(delays):
    """The median, p99 and the most."""
    ranked = sorted(delays)
    p99 = ranked[math.ceil(len(ranked) * 0.99) - 1]
    return f"{statistics.median(ranked):,.1f} / {p99:,.1f} / {ranked[-1]:,.1f} ms"
