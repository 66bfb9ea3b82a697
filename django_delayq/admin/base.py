"""The base class of the admin pages: permission checks, URLs and the shared template context."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import django
from django.contrib import admin, messages
from django.contrib.admin.utils import quote
from django.core.exceptions import PermissionDenied
from django.db import Error, connections, transaction
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.text import capfirst
from django.utils.translation import gettext

from .. import models
from ..core import discovery
from ..core.text import describe_error
from ..exceptions import DelayQError
from .access import Access
from .change_log import OutcomeUnknown
from .summaries import Viewer, page_url

if TYPE_CHECKING:
    _ModelAdmin = admin.ModelAdmin[Any]
else:
    _ModelAdmin = admin.ModelAdmin

Context = dict[str, Any]

_SECTIONS = (
    models.QueueList,
    models.JobList,
    models.DeadLetterList,
    models.JobRecord,
    models.WorkerList,
    models.Schedule,
)


class PageAdmin(_ModelAdmin):
    """Serves only the views in `get_urls`, so Django's own cannot edit or expose a record."""

    def has_module_permission(self, request: HttpRequest) -> bool:
        return Access.of(request).view

    def has_view_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return Access.of(request).view

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def route(
        self, pattern: str, view: Callable[..., HttpResponse], name: str, needs: str = "view"
    ) -> URLPattern:
        """A URL for `view` that requires the permission `needs`, a field of `Access`."""

        def guarded(request: HttpRequest, **arguments: str) -> HttpResponse:
            if not getattr(Access.of(request), needs):
                raise PermissionDenied
            discovery.import_all_once()
            return view(request, **arguments)

        return self.staff_route(pattern, guarded, name)

    def staff_route(self, pattern: str, view: Callable[..., HttpResponse], name: str) -> URLPattern:
        """A URL for a view that checks its own permissions."""
        wrapped = self.admin_site.admin_view(view)
        # Opt out of ATOMIC_REQUESTS: a change deferred until commit cannot report its outcome.
        for alias in connections:
            wrapped = transaction.non_atomic_requests(alias)(wrapped)
        return path(pattern, wrapped, name=f"django_delayq_{self.opts.model_name}_{name}")

    def url(self, name: str, *arguments: str) -> str:
        return page_url(self.admin_site, name, *arguments)

    def job_url(self, job_id: str) -> str:
        return self.url("jobrecord_change", quote(job_id))

    def return_url(self, request: HttpRequest, otherwise: str = "") -> str:
        """The URL of the page from which an action was started, if it is safe to redirect to."""
        url = request.POST.get("next") or request.GET.get("next", "")
        if url.startswith("/") and url.isprintable() and url_has_allowed_host_and_scheme(url, None):
            return url
        return otherwise or self.url(f"{self.opts.model_name}_changelist")

    def base_context(self, request: HttpRequest, title: str = "") -> Context:
        """The context of every page. A `title` puts the page below this list in the breadcrumbs."""
        may = Access.of(request)
        sections = [
            {
                "name": capfirst(model._meta.verbose_name_plural),
                "url": self.url(f"{model._meta.model_name}_changelist"),
                "is_current": model._meta.verbose_name_plural == self.opts.verbose_name_plural,
            }
            for model in _SECTIONS
        ]
        [section] = [found for found in sections if found["is_current"]]
        return {
            "opts": self.opts,
            "title": title or section["name"],
            "subtitle": None,
            "sections": sections if may.view else [section],
            "parent": section if title else None,
            "breadcrumbs_are_a_list": django.VERSION >= (6, 1),
            "may": may,
            "here": request.get_full_path(),
        }

    def render(
        self, request: HttpRequest, template: str, context: Context, title: str = ""
    ) -> TemplateResponse:
        request.current_app = self.admin_site.name
        if "X-DelayQ-Refresh" in request.headers:
            # The site's base template would consume messages that a background refresh drops.
            site: Context = {"frame": "admin/django_delayq/bare.html"}
        else:
            site = {"frame": "admin/base_site.html", **self.admin_site.each_context(request)}
        context = site | self.base_context(request, title) | context
        return TemplateResponse(request, f"admin/django_delayq/{template}", context)

    def render_live(
        self, request: HttpRequest, template: str, read: Callable[[Viewer], Context]
    ) -> TemplateResponse:
        """Renders a page that `read` fills from Redis, or an outage notice if that fails."""
        viewer = Viewer(request, self.admin_site)
        context = viewer.redis.read(lambda: read(viewer)) or {}
        return self.render(request, template, viewer.notices() | context)


@contextmanager
def report_errors(request: HttpRequest) -> Iterator[None]:
    """Turns an action's Redis or database error into a message for the user."""
    try:
        yield
    except OutcomeUnknown as error:
        text = gettext("The action may or may not have been carried out. %(error)s")
        messages.error(request, text % {"error": error})
    except (DelayQError, Error) as error:
        text = gettext("The action was not completed. %(error)s")
        messages.error(request, text % {"error": describe_error(error)})
