"""What every page shares: its guard, its address and its frame."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import django
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.text import capfirst

from ..models import JobRecord
from .access import Access

if TYPE_CHECKING:
    _ModelAdmin = admin.ModelAdmin[JobRecord]
else:
    _ModelAdmin = admin.ModelAdmin


class PageAdmin(_ModelAdmin):
    """Has only the views that `get_urls` names, so none of Django's can edit or show a record."""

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

    def route(self, pattern: str, view: Callable[..., HttpResponse], name: str) -> URLPattern:
        def guarded(request: HttpRequest, **arguments: str) -> HttpResponse:
            if not self.has_view_permission(request):
                raise PermissionDenied
            return view(request, **arguments)

        full_name = f"django_delayq_{self.opts.model_name}_{name}"
        return path(pattern, self.admin_site.admin_view(guarded), name=full_name)

    def url(self, name: str, *arguments: str) -> str:
        return reverse(
            f"admin:django_delayq_{name}", args=arguments, current_app=self.admin_site.name
        )

    def render(
        self, request: HttpRequest, template: str, context: dict[str, Any], title: str = ""
    ) -> TemplateResponse:
        """A page with a `title` of its own lies below this admin's list."""
        section = capfirst(str(self.opts.verbose_name_plural))
        parents: Sequence[tuple[str, str]] = (
            [(section, self.url(f"{self.opts.model_name}_changelist"))] if title else []
        )
        request.current_app = self.admin_site.name
        frame = {
            **self.admin_site.each_context(request),
            "opts": self.opts,
            "title": title or section,
            "subtitle": None,
            "parents": parents,
            "breadcrumbs_are_a_list": django.VERSION >= (6, 1),
            "may": Access.of(request),
        }
        return TemplateResponse(request, f"admin/django_delayq/{template}", frame | context)
