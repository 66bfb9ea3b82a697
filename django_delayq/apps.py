import sys
from collections.abc import Mapping

from django.apps import AppConfig, apps
from django.conf import settings
from django.core.checks import register
from django.core.signals import setting_changed
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate, pre_migrate
from django.utils.module_loading import import_string
from django.utils.translation import gettext_lazy as _

from . import checks
from .broker import Identity, erase_test_keys
from .core import discovery, key_spaces
from .core.conf import config_loaded, read_config
from .db import pairing, tables
from .engine.schedules import rows as schedule_rows
from .exceptions import ConfigurationError
from .mail.real_backend import check_mail


class DelayQConfig(AppConfig):
    name = "django_delayq"
    verbose_name = _("Job queues")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from .models.charsets import widen_connection
        from .models.schedules import Schedule

        connection_created.connect(widen_connection)
        register(checks.check_settings, checks.TAG)
        register(check_mail, checks.TAG)
        register(checks.check_redis, checks.TAG, deploy=True)
        key_spaces.note_real_names()
        pre_migrate.connect(key_spaces.mark_test_database, sender=self)
        post_migrate.connect(_erase_test_keys_after_flush)
        post_migrate.connect(pairing.register_database, sender=self)
        Schedule._alias, Schedule._writing = tables.schedules_alias, schedule_rows.writing
        Identity.on_refusal = pairing.after_refusal
        setting_changed.connect(_follow_eager_setting)
        config_loaded.connect(_follow_eager_setting)
        _follow_eager_setting()
        # Mistakes in the settings are left for the checks, which can show them all at once.
        config, _problems = read_config()
        has_backend = _load_task_backends()
        discovery.import_task_modules(config.imports)
        if has_backend:
            from .backend import declaring

            declaring.discover(config.imports)


def _follow_eager_setting(setting: str = "DELAYQ", **kwargs: object) -> None:
    if setting != "DELAYQ":
        return
    if read_config()[0].eager:
        _turn_on_eager_mode()
    elif loaded := sys.modules.get(f"{__package__}.worker.in_process.eager"):
        loaded.turn_off()


def _turn_on_eager_mode() -> None:
    try:
        from .worker.in_process import eager
    except ModuleNotFoundError as error:
        raise ConfigurationError(
            f'DELAYQ["EAGER"] needs the module {error.name!r}. Install django-delayq with its '
            'extra "testing", or run: pip install "fakeredis[lua]"'
        ) from error
    eager.turn_on()


def _erase_test_keys_after_flush(sender: AppConfig, using: str, **kwargs: object) -> None:
    """Erase a test's Redis keys on a flush, which sends post_migrate with no plan for each app."""
    # Erase only for the first app, so that the jobs which later receivers enqueue are kept.
    first = next(app for app in apps.get_app_configs() if app.models_module)
    if "plan" not in kwargs and sender is first and using == key_spaces.main_alias():
        erase_test_keys()


def _load_task_backends() -> bool:
    """Import the backends in TASKS, and return whether any may derive from DelayQBackend."""
    tasks = getattr(settings, "TASKS", None)
    # Before Django 6, a project may have a setting of that name for a purpose of its own.
    entries = tasks.values() if isinstance(tasks, Mapping) else ()
    paths = [str(e["BACKEND"]) for e in entries if isinstance(e, Mapping) and "BACKEND" in e]
    for path in paths:
        try:
            import_string(path)
        except ImportError:
            # Django reports other backends' errors. Ours may mean that its framework is missing.
            if path.startswith(f"{__package__}."):
                raise
    return bool(paths) and f"{__package__}.backend" in sys.modules
