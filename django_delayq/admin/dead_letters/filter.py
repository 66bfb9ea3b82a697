"""Selects the dead letters that a page lists or an action applies to."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from django.core.exceptions import BadRequest
from django.http import QueryDict

from ...broker import Listing, ListingEntry, get_server, merged
from ...core import ids
from .. import paging, stores
from ..paging import Cursors
from ..search import Search
from ..summaries import Viewer


@dataclass(frozen=True, slots=True)
class DeadLetterFilter:
    """A queue, a category and a search. An empty part matches everything."""

    queue: str
    category: str  # "<task> <error>", from the URL parameter "group"
    search: Search
    viewer: Viewer

    @classmethod
    def read(cls, fields: QueryDict, viewer: Viewer, queue: str = "") -> "DeadLetterFilter":
        queue = queue or fields.get("queue", "")
        search = Search(fields.get("q", ""), viewer)
        return cls(queue and stores.queue_name(queue), fields.get("group", ""), search, viewer)

    @property
    def queues(self) -> list[str]:
        return [self.queue] if self.queue else self.viewer.queues_and(self.search.queue)

    @property
    def name(self) -> str:
        """Describes the filter for the log, without the search text, which may be personal data."""
        parts = {"queue": self.queue, "group": self.category}
        named = [f"{name}: {value}" for name, value in parts.items() if value]
        return ", ".join([*named, "matching a search"] if self.search else named) or "all"

    @property
    def task(self) -> str:
        return self.category.partition(" ")[0]

    @property
    def error(self) -> str:
        return self.category.partition(" ")[2]

    @property
    def fields(self) -> list[tuple[str, str]]:
        fields = {"queue": self.queue, "group": self.category, "q": self.search.text}
        return [(name, value) for name, value in fields.items() if value]

    def page(self, after: Cursors) -> paging.Page:
        """One page of the matching dead letters, latest first."""
        wanted = self.search.needles(), self.search.objects
        listings = (Listing(stores.fail_fast(), queue, after, *wanted) for queue in self.queues)
        entries = merged(listing.latest_dead(self.category) for listing in listings)
        return paging.take(entries, after, self.search.matches)

    def until(self, died_by: int, after: Cursors) -> Iterator[ListingEntry]:
        """Scans each queue's dead letters, oldest first. An entry has a job only if it matches."""
        for queue in self.queues:
            listing = Listing(
                get_server(), queue, after, self.search.needles(), self.search.objects
            )
            for entry in listing.dead_until(died_by, self.category):
                is_match = entry.job and self.search.matches(entry.job)
                yield entry if is_match else entry._replace(job=None)

    def categories(self) -> Counter[str]:
        """The size of each category in the filter's queues, ignoring its other parts."""
        categories: Counter[str] = Counter()
        for queue in self.queues:
            categories.update(stores.inspection(queue).counts().categories)
        return categories


def selected_versions(fields: QueryDict, queue: str) -> dict[str, int]:
    """The selected ids, with the versions that the user saw. A row's button overrides the ticks."""
    chosen = {}
    for value in fields.getlist("only") or fields.getlist("selected") or _unpacked(fields):
        job_id, _, version = value.partition(":")
        job_id = job_id if "." in job_id else ids.join(queue, job_id)
        if not ids.split(job_id) or not re.fullmatch("[0-9]{1,15}", version):
            raise BadRequest("The form names something that is no job.")
        chosen[job_id] = int(version)
    return chosen


def selection_query(versions: dict[str, int]) -> dict[str, list[str]]:
    """Packs a selection as "<queue>~<token>.<version>~...", so that 50 jobs fit in any URL."""
    packed = [
        "~".join([queue, *(f"{token}.{versions[ids.join(queue, token)]}" for token in tokens)])
        for queue, tokens in ids.by_queue(versions).items()
    ]
    return {"jobs": packed}


def _unpacked(fields: QueryDict) -> Iterator[str]:
    for packed in fields.getlist("jobs"):
        queue, *jobs = packed.split("~")
        yield from (ids.join(queue, job.replace(".", ":")) for job in jobs)
