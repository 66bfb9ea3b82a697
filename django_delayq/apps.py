from django.apps import AppConfig
from django.core.checks import register
from django.utils.translation import gettext_lazy as _

from . import checks, registry
from .conf import read_config


class DelayQConfig(AppConfig):
    name = "django_delayq"
    verbose_name = _("Job queues")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        register(checks.check_settings, checks.TAG)
        register(checks.check_redis, checks.TAG, deploy=True)
        # Mistakes in the settings are left for the checks, which can show them all at once.
        config, _problems = read_config()
        registry.discover(config.imports)
