"""Names the objects that jobs are about, and finds them by name, as far as the user may see."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from django.apps import apps
from django.contrib.admin import AdminSite, ModelAdmin
from django.contrib.admin.utils import quote
from django.core.exceptions import ValidationError
from django.db.models import Model, QuerySet, prefetch_related_objects
from django.http import HttpRequest
from django.urls import NoReverseMatch, reverse
from django.utils.text import capfirst

from ..core.options import related_object
from ..core.text import storable
from ..db import sql

if TYPE_CHECKING:
    _ModelAdmin = ModelAdmin[Any]
else:
    _ModelAdmin = ModelAdmin

logger = logging.getLogger("django_delayq")

# How many objects of one model a search considers.
MAX_MATCHES = 50

_NAME_LENGTH = 60
_KEY_LENGTH = 16
_KEY_START = 8
_RELATION_DEPTH = 3


class _Name(NamedTuple):
    text: str
    url: str = ""


class ObjectLink:
    """An object as a page shows it. Reading `text` or `url` looks up all the page's objects."""

    def __init__(self, label: str, look_up: Callable[[str], _Name]) -> None:
        self.title = model_and_key(label)
        self._name = partial(look_up, label)

    @property
    def text(self) -> str:
        return self._name().text

    @property
    def url(self) -> str:
        return self._name().url


class Matches(NamedTuple):
    labels: list[str]
    is_cut: bool = False  # more than MAX_MATCHES objects matched the ModelAdmin's search


class RelatedObjects:
    """One request's view of the objects, through the ModelAdmins of its site.

    An object that is hidden from the user looks the same as one that was deleted.
    """

    def __init__(self, request: HttpRequest, site: AdminSite) -> None:
        self._request = request
        self._site = site
        self._wanted: set[str] = set()
        self._names: dict[str, _Name] = {}

    def link(self, label: str) -> ObjectLink:
        self._wanted.add(label)
        return ObjectLink(label, self._name)

    def searchable_models(self) -> set[str]:
        """The labels of the models whose own admin list the user may search."""
        models = set()
        for model_admin in self._admins():
            # A broken admin counts, so that `search` raises its error if any job needs it.
            with suppress(Exception):
                if not self._may_search(model_admin):
                    continue
            models.add(_stored_model(model_admin.model))
        return models

    def search(self, model: str, words: Sequence[str]) -> Matches:
        """Finds the objects whose name has all the words. Raises whatever their admin raises."""
        labels, is_cut = list[str](), False
        for model_admin in filter(self._may_search, self._admins(model)):
            # A name such as "Order 4711" starts with a word that no column holds.
            kind = str(model_admin.opts.verbose_name).lower().split()
            if not (rest := [word for word in words if word.lower() not in kind]):
                continue
            term = " ".join(f'"{word}"' if " " in word else word for word in rest)
            rows = self._rows(model_admin)
            found, _may_repeat = model_admin.get_search_results(self._request, rows, term)
            # An admin's own search may repeat rows, or add some that its queryset hides.
            rows = rows.filter(pk__in=found.values("pk"))[: MAX_MATCHES + 1]
            labels += (
                label
                for label, name in self._read(model_admin, rows).items()
                if all(word.lower() in name.text.lower() for word in rest)
            )
            is_cut |= len(rows) > MAX_MATCHES
        return Matches(labels, is_cut)

    def _name(self, label: str) -> _Name:
        if label not in self._names:
            self._look_up(self._wanted - self._names.keys())
        return self._names[label]

    def _look_up(self, labels: set[str]) -> None:
        keys = defaultdict[str, list[str]](list)
        for label in labels:
            model, key = related_object.split(label)
            keys[model] += filter(None, [key])
        found: dict[str, _Name] = {}
        for model, of_model in keys.items():
            for model_admin in self._admins(model):
                try:
                    rows = _with_keys(of_model, self._rows(model_admin))
                    found = self._read(model_admin, rows) | found
                except Exception:
                    # The project's code must not take down the page that explains an incident.
                    name = model_admin.opts.label
                    logger.exception("The admin could not read the objects of %s.", name)
        # A label names its tenant, so another tenant's object with the same key is not found here.
        self._names |= {label: found.get(label) or _Name(short_name(label)) for label in labels}

    def _admins(self, model: str = "") -> list[_ModelAdmin]:
        """The site's admins for a model, or for all. A proxy's or child's admin counts too."""
        registered = filter(self._site.is_registered, apps.get_models())
        fitting = [each for each in registered if model in ("", _stored_model(each))]
        fitting.sort(key=lambda each: each._meta.label_lower != model)
        return list(map(self._site.get_model_admin, fitting))

    def _may_search(self, model_admin: _ModelAdmin) -> bool:
        if model_admin.opts.app_label == "django_delayq":
            return False
        may_list = model_admin.has_view_permission(self._request)
        return may_list and bool(model_admin.get_search_fields(self._request))

    def _rows(self, model_admin: _ModelAdmin) -> QuerySet[Any]:
        rows = model_admin.get_queryset(self._request)
        related = model_admin.get_list_select_related(self._request)
        return rows.select_related(*related) if related and not isinstance(related, bool) else rows

    def _read(self, model_admin: _ModelAdmin, rows: QuerySet[Any]) -> dict[str, _Name]:
        """Names those of the rows that the user may see."""
        return sql.in_savepoint(rows.db, lambda: dict(self._names_of(model_admin, list(rows))))

    def _names_of(self, model_admin: _ModelAdmin, rows: list[Model]) -> Iterator[tuple[str, _Name]]:
        prefetched: set[str] = set()
        for row in rows:
            if model_admin.has_view_permission(self._request, row):
                label = related_object.label_of(row)
                yield label, _Name(_own_name(row) or short_name(label), self._url(model_admin, row))
            # The foreign keys that naming one row has followed are fetched for all rows at once.
            if followed := set(_loaded_relations(row, _RELATION_DEPTH)) - prefetched:
                prefetch_related_objects(rows, *followed)
                prefetched |= followed

    def _url(self, model_admin: _ModelAdmin, row: Model) -> str:
        name = f"admin:{model_admin.opts.app_label}_{model_admin.opts.model_name}_change"
        try:
            return reverse(name, args=[quote(row.pk)], current_app=self._site.name)
        except NoReverseMatch:
            return ""


def model_and_key(label: str) -> str:
    """Names an object without a query, as in "Order 4711"."""
    model, key = related_object.split(label)
    try:
        return f"{capfirst(apps.get_model(model)._meta.verbose_name)} {key or ''}".rstrip()
    except (LookupError, ValueError):
        return label


def short_name(label: str) -> str:
    """The model and the key, of which only the start is kept if it is as long as a UUID."""
    name, key = model_and_key(label), related_object.split(label)[1] or ""
    return name if len(key) <= _KEY_LENGTH else f"{name.removesuffix(key)}{key[:_KEY_START]}…"


def words_of_models() -> str:
    """The words in models' names that a job's label lacks, such as their translations."""
    return " ".join(
        word
        for model in apps.get_models()
        for word in re.findall(r"\w+", str(model._meta.verbose_name).lower())
        if word not in model._meta.label_lower
    )


def _stored_model(model: type[Model]) -> str:
    return str(related_object.key_field(model).model._meta.label_lower)


def _with_keys(keys: Iterable[str], rows: QuerySet[Any]) -> QuerySet[Any]:
    valid = []
    for key in keys:
        # The model's key may have changed its type since the job was enqueued.
        with suppress(ValidationError):
            valid.append(rows.model._meta.pk.to_python(key))
    return rows.filter(pk__in=valid).order_by()


def _own_name(row: Model) -> str:
    """The row's `str()` as one short line of plain text, or "" if it has none."""
    if type(row).__str__ is Model.__str__:
        return ""
    try:
        name = " ".join(str(row).split())
    except Exception as error:
        logger.warning("str() of a %s raised %s.", row._meta.label, type(error).__name__)
        return ""
    cut = name if len(name) <= _NAME_LENGTH else f"{name[: _NAME_LENGTH - 1]}…"
    return storable(cut, _NAME_LENGTH)


def _loaded_relations(row: Model, depth: int) -> Iterator[str]:
    """The paths of the foreign keys whose objects the row has loaded, such as "order__customer"."""
    for field in row._meta.fields if depth else ():
        if field.is_relation and (other := row._state.fields_cache.get(field.name)):
            yield field.name
            yield from (f"{field.name}__{path}" for path in _loaded_relations(other, depth - 1))
