"""Template filters and tags for the admin pages: times, states and URLs."""

from django import template
from django.contrib.admin.utils import quote
from django.urls import reverse
from django.utils.http import urlencode
from django.utils.translation import gettext

from ..core import labels
from ..core.time_values import format_time

register = template.Library()
register.filter("label", labels.label)
register.filter("entry_label", labels.entry_label)
register.filter("short_key", labels.short_key)
register.filter("span", labels.span)
register.filter("moment", format_time)


@register.filter
def seen_from(millis: int, now: int | None) -> str:
    if not now:
        return ""
    if abs(millis - now) < 1000:
        return gettext("just now")
    text = gettext("in %(time)s") if millis > now else gettext("%(time)s ago")
    return text % {"time": labels.span(round(abs(millis - now) / 1000))}


@register.filter
def span_until(first: int, last: int) -> str:
    """The time between two milliseconds, which different clocks may have given."""
    return labels.span(max(0, last - first) / 1000)


@register.filter
def short_name(dotted: str) -> str:
    return dotted.rpartition(".")[2]


@register.simple_tag(takes_context=True)
def page_url(context: template.RequestContext, name: str, *args: str, **query: object) -> str:
    """The URL of one of our pages on the current site. Empty values in `query` are left out."""
    site = getattr(context.request, "current_app", None)
    url = reverse(f"admin:django_delayq_{name}", args=args, current_app=site)
    given = {key: str(value) for key, value in query.items() if value}
    return f"{url}?{urlencode(given)}" if given else url


@register.simple_tag(takes_context=True)
def job_url(context: template.RequestContext, job_id: str) -> str:
    return page_url(context, "jobrecord_change", quote(job_id))
