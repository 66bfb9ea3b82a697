"""Finds a page of the schedules that are rows. It never reads their arguments."""

import logging
from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

from django.apps import apps
from django.utils.translation import gettext

from ...core.options import related_object
from ...core.text import storable
from ...db import schedule_listing as listing
from ...db.schedule_listing import Entry, Range
from .. import objects, paging
from ..search import Search
from ..summaries import Viewer

logger = logging.getLogger("django_delayq")

# How many rows one page looks through for text that no index finds.
SCANNED = 10_000


class Page(NamedTuple):
    ids: Sequence[int] = ()
    next: int | None = None  # the following page has the ids below this one
    is_cut_short: bool = False
    is_indexed: bool = False  # a search through every row could find more


class Query:
    """The search and the filters in the list's address."""

    def __init__(self, viewer: Viewer) -> None:
        given = viewer.request.GET
        self.search = Search(given.get("q", ""), viewer)
        self.task, self.about = (
            storable(given.get(name, "").strip(), related_object.MAX_LENGTH)
            for name in ("task", "about")
        )
        self.paused = bool(given.get("paused"))
        after = given.get("after", "")
        self.after = int(after) if after.isdecimal() and len(after) < 19 else None
        self.warnings: list[str] = []
        self._wants_all = bool(given.get("all"))
        self._words = [word.casefold() for word in self.search.words]
        self._viewer = viewer
        self._name_of_model = cache(objects.model_and_key)

    def __bool__(self) -> bool:
        return bool(self.search or self.task or self.about or self.paused)

    def matches_task(self, task: str) -> bool:
        """Whether a schedule in code, which has only its task's name, is on this page."""
        is_wanted = not (self.after or self.about or self.paused) and self.task in ("", task)
        return is_wanted and self._is_in(task)

    def page(self, tasks: Sequence[str]) -> Page:
        """`tasks` are those that have rows."""
        if self.search and not self._wants_all:
            named = self._of_tasks([task for task in tasks if self._is_in(task)])
            ranges = [*named, *map(listing.about, self._labels)]
            by_key = self._by_key()
            if ranges or by_key:
                page = self._take(ranges, by_key)
                if page.ids or page.next:
                    return page._replace(is_indexed=True)
        if self.about:
            return self._take([listing.about(self.about)])
        if self.task or self.paused:
            return self._take(self._of_tasks(tasks))
        return self._take([listing.EVERYTHING])

    def _take(self, ranges: Sequence[Range], more: Sequence[Entry] = ()) -> Page:
        more = [entry for entry in more if self.after is None or entry.id < self.after]
        # The first read is enough unless many of its rows do not match.
        for limit in (paging.SIZE + 1, SCANNED + 1):
            entries = sorted({*listing.newest(ranges, self.after, limit), *more}, reverse=True)
            ids = [entry.id for entry in entries[:limit] if self._matches(entry)]
            if len(ids) > paging.SIZE:
                return Page(ids[: paging.SIZE], ids[paging.SIZE - 1])
            if len(entries) < limit:
                return Page(ids)
        return Page(ids, entries[SCANNED].id, is_cut_short=True)

    def _of_tasks(self, tasks: Sequence[str]) -> list[Range]:
        chosen = [task for task in tasks if self.task in ("", task)]
        if self.paused:
            return list(map(listing.paused, chosen))
        return [each for task in chosen for each in listing.of_task(task)]

    def _matches(self, entry: Entry) -> bool:
        if self.task not in ("", entry.task) or self.about not in ("", entry.about):
            return False
        if self.paused and not entry.is_paused:
            return False
        model = self._name_of_model(entry.about.partition(":")[0])
        text = f"{entry.task}\n{entry.key}\n{entry.about}\n{model}"
        return self._is_in(text) or entry.about in self._named

    def _is_in(self, text: str) -> bool:
        text = text.casefold()
        return all(word in text for word in self._words)

    def _by_key(self) -> list[Entry]:
        """The rows whose key is the text or one of its words, or is one of few that start so."""
        typed = {self.search.text, " ".join(self.search.words), *self.search.words}
        starts = {form for text in typed for form in (text, text.lower(), text.upper())}
        near, found = set(listing.from_keys(starts, paging.SIZE + 1)), list[Entry]()
        for start in map(str.casefold, typed):
            alike = [entry for entry in near if entry.key.casefold().startswith(start)]
            is_all = len(alike) <= paging.SIZE
            found += (entry for entry in alike if is_all or entry.key.casefold() == start)
        return found

    @cached_property
    def _labels(self) -> set[str]:
        """The objects that the search means, by their names, labels or primary keys."""
        models = {related_object.key_field(m).model._meta.label_lower for m in apps.get_models()}
        guesses = {f"{model}:{word}" for model in models for word in self.search.words}
        return self._named | set(listing.labels_among({*guesses, *self.search.words}))

    @cached_property
    def _named(self) -> set[str]:
        if not self.search:
            return set()
        models = filter(listing.has_model, sorted(self._viewer.objects.searchable_models()))
        return {label for model in models for label in self._named_of(model)}

    def _named_of(self, model: str) -> list[str]:
        try:
            labels, is_cut = self._viewer.objects.search(model, self.search.words)
        except Exception:
            logger.exception("The admin could not search the objects of %s.", model)
            labels, is_cut = [], True
        if is_cut:
            text = gettext(
                "Not all %(objects)s could be searched by name, so some of their schedules may be "
                "missing. Type more of the name, or a schedule's key."
            )
            plural = apps.get_model(model)._meta.verbose_name_plural
            self.warnings.append(text % {"objects": plural})
        return labels
