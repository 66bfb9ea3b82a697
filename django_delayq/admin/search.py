"""Free-text search. It matches only text that the user may see, so it cannot reveal secrets."""

import logging
import re
from contextlib import suppress
from functools import cached_property

from django.apps import apps
from django.contrib import messages
from django.utils.text import smart_split
from django.utils.translation import gettext

from ..core import ids, registry
from ..core.job import Failure, StoredJob
from ..core.redaction import job_text
from ..exceptions import DelayQError
from ..models import JobRecord
from . import objects, stores
from .summaries import Viewer

logger = logging.getLogger("django_delayq")

_MAX_LENGTH = 500
_MAX_WORDS = 10
_RUNS = re.compile(r"[^\W_]+")


class Search:
    """A search query. A job matches if it contains every word and every quoted phrase.

    It also matches if the name that the user sees for its object contains them all.
    """

    def __init__(self, text: str, viewer: Viewer) -> None:
        self.text = text.replace("\x00", "").strip()[:_MAX_LENGTH]
        self.queue = (ids.split(self.text) or [""])[0]  # if the text is a job's id
        self._viewer = viewer
        self._may = viewer.may
        # A name may come from a customer's sentence, or from a page that has cut it short.
        trimmed = (word.rstrip(".,;?!…") or word for word in smart_split(self.text))
        words = (word.strip("\"'").removeprefix("#") for word in trimmed)
        self.words = list(filter(None, words))[:_MAX_WORDS]
        self._words = [word.lower() for word in self.words]

    def __bool__(self) -> bool:
        return bool(self._words)

    @cached_property
    def objects(self) -> list[str]:
        """The labels of the objects whose names match. Their jobs match whatever else they hold."""
        if not self or self.queue:
            return []
        return [
            label
            for model in _models_with_jobs(self._viewer)
            for label in _objects_named(self._viewer, model, self.words)
        ]

    def needles(self) -> list[str]:
        """Substrings that a matching job's stored form must contain, unless its object matches."""
        if not self:
            return []
        queues = " ".join([*registry.queue_names(), self.queue])
        never_stored = f"{job_text.added_words()} {queues.lower()} {objects.words_of_models()}"
        runs = dict.fromkeys(_RUNS.findall(" ".join(self._words)))
        # Redis and SQLite ignore case only for ASCII letters.
        usable = (run for run in runs if run.isascii() or run == run.upper())
        return [run for run in usable if run not in never_stored][:_MAX_WORDS]

    def matches(self, job: StoredJob) -> bool:
        if not self or job.about in self.objects:
            return True
        failure = Failure.from_outcome(job.outcome) or Failure("", "")
        parts = [job.id, job.task, job.key or "", job.about or "", failure.type]
        parts += [objects.model_and_key(job.about)] if job.about else []
        if self._may.payload:
            shown = job_text.Display(job.task, job.payload)
            parts += [shown.arguments(), str(Failure(failure.type, shown.text(failure.message)))]
        text = "\n".join(parts).lower()
        return all(word in text for word in self._words)


def _models_with_jobs(viewer: Viewer) -> list[str]:
    """The searchable models that some job is about. Searching the other tables would be wasted."""
    models, used = viewer.objects.searchable_models(), set[str]()
    with suppress(DelayQError):
        for queue in viewer.queues if models else ():
            used.update(stores.inspection(queue).models_in_use(models))
    for model in models - used:
        # This reads one entry of an index. Under most collations, a LIKE would read them all.
        later = JobRecord.objects.exclude(about="").filter(about__gt=f"{model}:").order_by("about")
        label = viewer.records.read(later.values_list("about", flat=True).first)
        if label and label.startswith(model):
            used.add(model)
    return sorted(used)


def _objects_named(viewer: Viewer, model: str, words: list[str]) -> list[str]:
    """The labels of a model's objects whose names match. Warns the user if some may be missing."""
    try:
        labels, is_cut = viewer.objects.search(model, words)
    except Exception:
        logger.exception("The admin could not search the objects of %s.", model)
        text = gettext(
            "The %(objects)s could not be searched by name, so some of their jobs may be missing. "
            "Search for a job's id or key instead."
        )
        _warn(viewer, text, model)
        return []
    if is_cut:
        text = gettext(
            "More than %(count)s %(objects)s match this search, so some of their jobs may be "
            "missing. Type more of the name."
        )
        _warn(viewer, text, model)
    return labels


def _warn(viewer: Viewer, text: str, model: str) -> None:
    plural = apps.get_model(model)._meta.verbose_name_plural
    if viewer.request.method == "GET" and "X-DelayQ-Refresh" not in viewer.request.headers:
        messages.warning(viewer.request, text % {"count": objects.MAX_MATCHES, "objects": plural})
