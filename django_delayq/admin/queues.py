"""The page with every queue's depths."""

from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern

from .. import registry
from ..broker import get_store
from ..exceptions import DelayQError
from ..wording import duration
from .base import PageAdmin


class QueueAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [self.route("", self.list_view, "changelist")]

    def list_view(self, request: HttpRequest) -> HttpResponse:
        try:
            depths = {name: get_store(name).stats() for name in registry.queue_names()}
        except DelayQError as error:
            return self.render(request, "queues.html", {"outage": str(error)})
        queues = [
            {
                "name": name,
                "stats": stats,
                "lag": duration(stats.lag) if stats.ready or stats.lag else "",
            }
            for name, stats in depths.items()
        ]
        return self.render(request, "queues.html", {"queues": queues})
