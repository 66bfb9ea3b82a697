"""Measures the admin's pages at a small size and at a large one, and compares them."""

import time
from contextlib import contextmanager
from dataclasses import dataclass, field

from django.conf import settings
from django.test import override_settings

from django_delayq.db.outbox import relay
from tests.support.servers import HOST, free_port
from tests.tools.benchmarks.pages import filling, past_jobs, shop, visits
from tests.tools.benchmarks.pages.visitor import Visitor

_MOST_TIMES = 3
# A hundredth of the default size. With fewer, some pages would not be full.
_SMALL = 10_000


@dataclass
class Results:
    """Pages and searches are by where their data is, and then by label."""

    pages: dict = field(default_factory=dict)
    searches: dict = field(default_factory=dict)
    longest_scripts: dict = field(default_factory=dict)
    replay_millis: list = field(default_factory=list)


def compare(rig, timers, runs):
    """Whether every page is within the limit."""
    print("Records are inserted in bulk. PostgreSQL then gets VACUUM ANALYZE, as from autovacuum;")
    print("SQLite gets no ANALYZE, since nothing runs it in a project.")
    results = []
    for size in (filling.Size.of(_SMALL), filling.Size.of(timers)):
        start = time.perf_counter()
        with filling.filled(rig, size) as dead_letter:
            counts = ", ".join(f"{count:,} {name}" for name, count in size._asdict().items())
            print(f"Filled in {time.perf_counter() - start:.0f} s: {counts}.", flush=True)
            results.append(found := _measure(rig.redis.client, size, dead_letter, runs))
            with _noting_longest_script(rig.redis.client, found, "replay all"):
                found.replay_millis = _replay_all(size)
    is_within = _print_pages(*results, runs)
    _print_searches(*results)
    _print_the_rest(*results)
    return is_within


def _measure(client, size, dead_letter, runs):
    results, visitor = Results(), Visitor()

    def time_each(some):
        return {visit.label: visitor.time(visit, runs) for visit in some}

    def search_each(some):
        return {visit.label: visitor.search(visit) for visit in some}

    with _noting_longest_script(client, results, "pages"):
        results.pages["Redis"] = time_each(visits.of_redis(client, size))
        for name, routers in past_jobs.ROUTERS.items():
            with override_settings(DATABASE_ROUTERS=routers):
                results.pages[name] = time_each(visits.of_records(size, dead_letter))
                results.pages[name] |= _time_without_redis(dead_letter, runs)
    with _noting_longest_script(client, results, "searches"):
        results.searches["Redis"] = search_each(
            visits.searches("jobs", visits.JOBS, all=1)
            + visits.searches("dead letters", visits.DEAD_LETTERS)
        )
    for name, routers in past_jobs.ROUTERS.items():
        with override_settings(DATABASE_ROUTERS=routers):
            results.searches[name] = search_each(
                visits.searches("records", visits.RECORDS) + visits.walks_of_failures()
            )
    return results


def _time_without_redis(dead_letter, runs):
    nowhere = {"URL": f"redis://{HOST}:{free_port()}/0"}
    with override_settings(DELAYQ=settings.DELAYQ | nowhere):
        visitor = Visitor(has_redis=False)
        return {each.label: visitor.time(each, runs) for each in visits.without_redis(dead_letter)}


def _replay_all(size):
    def due():
        """A replay also sends the pending rows that happen to share its group in the outbox."""
        return filling.depth("ready") + relay.count_unsent("default", shop.charge.queue)

    before = due()
    times = Visitor().replay_all()
    assert (left := (filling.depth("dead"), due())) == (0, before + size.dead), (before, left)
    return times


@contextmanager
def _noting_longest_script(client, results, name):
    client.config_set("slowlog-log-slower-than", 50)
    client.config_set("slowlog-max-len", 100_000)
    client.slowlog_reset()
    yield
    log = client.slowlog_get(100_000)
    micros = max(entry["duration"] for entry in log if entry["command"].startswith(b"EVAL"))
    results.longest_scripts[name] = micros / 1000


def _print_pages(small, full, runs):
    print(f"\nPages: the median of {runs} requests, after two to warm up.")
    ratios = []
    for source, pages in full.pages.items():
        print(f"\n{source:<40}{'small ms':>9}{'full ms':>9}{'ratio':>7}{'queries':>10}", end="")
        print(f"  within {_MOST_TIMES}x")
        for label, timed in pages.items():
            before = small.pages[source][label]
            ratios.append(ratio := timed.millis / before.millis)
            queries = f"{before.queries}, {timed.queries}"
            print(
                f"  {label:<38}{before.millis:>9.1f}{timed.millis:>9.1f}{ratio:>7.2f}{queries:>10}"
                f"  {'yes' if ratio <= _MOST_TIMES else 'MISS'}"
            )
    within = sum(ratio <= _MOST_TIMES for ratio in ratios)
    print(f"\n{within} of {len(ratios)} are within {_MOST_TIMES}x. The most is {max(ratios):.2f}x.")
    return within == len(ratios)


def _print_searches(small, full):
    print("\nFree-text searches: once each, until a page is full or the list has ended.")
    for source, searches in full.searches.items():
        print(f"\n{source:<44}{'small ms':>9}{'full ms':>9}{'rows':>6}  at full size")
        for label, found in searches.items():
            course = "one request"
            if found.requests > 1:
                seconds = found.first_millis / 1000
                course = f"offered to go on after {seconds:.1f} s; {found.requests} requests"
            before = small.searches[source][label]
            print(
                f"  {label:<42}{before.millis:>9.0f}{found.millis:>9.0f}{found.rows:>6}  {course}"
            )


def _print_the_rest(small, full):
    print(f"\n{'':<44}{'small':>9}{'full':>9}")
    for name, millis in full.longest_scripts.items():
        label = f"longest script, {name}, ms"
        print(f"{label:<44}{small.longest_scripts[name]:>9.2f}{millis:>9.2f}")
    times = small.replay_millis, full.replay_millis
    print(f"{'replay all, s':<44}" + "".join(f"{sum(each) / 1000:>9.1f}" for each in times))
    print(f"{'replay all, requests':<44}" + "".join(f"{len(each):>9}" for each in times))
