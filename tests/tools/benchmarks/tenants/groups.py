"""Whether each of very many groups keeps to its rate and its order, and reaches that rate."""

import re
import statistics
import time
from bisect import bisect_left
from collections import Counter, defaultdict

from tests.tools.benchmarks.scale.tables import Table, spread
from tests.tools.benchmarks.tenants.site import OURS, Site

# The tasks `limited` and `briefly_limited` allow this many starts in their periods.
_ALLOWED = 2
_WINDOWS = 3
_PATIENCE = 120
_QUIET_TENANTS = 20


def measure(groups, quick):
    task, period = ("briefly_limited", 2) if quick else ("limited", 20)
    rows = [
        *_rates(task, period, groups),
        _beside_a_backlog("limited", "group_rate_limit", groups * 10),
        _beside_a_backlog("ordered", "ordered=True", groups * 10),
        _ordered_drain(1, groups // 5),
        _ordered_drain(groups, 2),
    ]
    method = f'Each group has `group_rate_limit="{_ALLOWED}/{period}s"`.'
    return Table(f"{groups:,} groups", method, ["Measure", "Result"], rows)


def _rates(task, period, groups):
    each = _ALLOWED * (_WINDOWS + 1)
    with Site(OURS) as site:
        # Started after the enqueues, it would find all groups due at once, and have no room.
        site.start()
        _enqueue(site, task, groups, each)
        starts = _starts_by_group(site, groups * each, _WINDOWS * period + _PATIENCE)
        time.sleep(period + 2)
        client = site.redis.client
        keys = set(client.scan_iter(count=1000))
        lasting = [key for key in keys if client.ttl(key) == -1]
    times = [[start for _, start in jobs] for jobs in starts.values()]
    most = max(bisect_left(own, at + period) - n for own in times for n, at in enumerate(own))
    # The first allowance starts at once, so the share counts from there to the last allowance.
    shares = [100 * _WINDOWS * period / (own[-_ALLOWED] - own[0]) for own in times]
    return [
        [f"Most starts of any group in any {period} s, of {_ALLOWED} allowed", str(most)],
        ["Share of its rate that a group reaches, lowest", f"{min(shares):.1f}%"],
        ["Median", f"{statistics.median(shares):.1f}%"],
        [f"Keys {period + 2} s after the last start, that never expire", _by_kind(lasting)],
        ["Those that do", _by_kind(keys.difference(lasting))],
    ]


def _beside_a_backlog(task, option, backlog):
    with Site(OURS) as site:
        site.start()
        site.call("enqueue_for", task, 0, backlog)
        delays = [_delay(site, task, tenant) for tenant in range(1, _QUIET_TENANTS + 1)]
    label = f"A quiet tenant's wait beside another's {backlog:,} jobs, with `{option}`"
    return [label, spread(delays, "ms", 1)]


def _delay(site, task, tenant):
    called = site.call("enqueue_for", task, tenant, 1)
    while time.time() < called + _PATIENCE:
        for customer, _, start in site.take_starts(1, called + _PATIENCE):
            if customer == tenant:
                return (start - called) * 1000
    raise AssertionError(f"A quiet tenant's job had not started after {_PATIENCE} s.")


def _ordered_drain(groups, each):
    with Site(OURS) as site:
        _enqueue(site, "ordered", groups, each)
        site.start()
        starts = _starts_by_group(site, groups * each, _PATIENCE)
    times = [start for jobs in starts.values() for _, start in jobs]
    misplaced = sum(place != n for jobs in starts.values() for n, (place, _) in enumerate(jobs))
    where = "in one group" if groups == 1 else f"over {groups:,} groups"
    return [
        f"Drain with `ordered=True`, {where}",
        f"{len(times) / (max(times) - min(times)):,.0f} jobs/s, {misplaced:,} out of order",
    ]


def _enqueue(site, task, groups, each):
    site.ask("call_each", "enqueue_for", [[task, group, each] for group in range(groups)])


def _starts_by_group(site, count, patience):
    """For each group, the place and the time of each of its jobs, in the order of their starts."""
    found = site.take_starts(count, time.time() + patience)
    assert len(found) == count, f"{len(found):,} of {count:,} jobs have started."
    starts = defaultdict(list)
    for group, place, start in sorted(found, key=lambda note: note[2]):
        starts[group].append((place, start))
    return starts


def _by_kind(keys):
    kinds = Counter(re.search(r"}:([^:]*)", key.decode())[1] for key in keys)
    return ", ".join(f"{count:,} `{kind}`" for kind, count in kinds.most_common())
