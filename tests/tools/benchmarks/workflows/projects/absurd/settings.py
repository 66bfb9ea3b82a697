from tests.tools.benchmarks.peers.contenders import setup

SECRET_KEY = "benchmark"
INSTALLED_APPS = ["django_absurd"]
DATABASES = {"default": setup()["database"]}
TASKS = {"default": {"BACKEND": "django_absurd.backends.AbsurdBackend"}}
# Its worker would log each task and step, which the others do not.
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "loggers": {
        name: {"level": "WARNING", "handlers": ["console"]}
        for name in ("django_absurd", "django.tasks")
    },
}
