"""A site of the project's own, on which an object lists its jobs."""

from django.contrib import admin
from django.urls import path

from django_delayq.admin import JobsMixin, register
from tests.project.models import Effect

ROOT = "/office/"
site = admin.AdminSite("office")
site.site_header = "Back office"
register(site)


@admin.register(Effect, site=site)
class EffectAdmin(JobsMixin, admin.ModelAdmin):
    pass


def object_url(effect):
    return f"{ROOT}project/effect/{effect.pk}/change/"


urlpatterns = [path("admin/", admin.site.urls), path("office/", site.urls)]
