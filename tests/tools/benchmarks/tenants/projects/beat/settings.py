from tests.tools.benchmarks.peers.contenders import setup

SECRET_KEY = "benchmark"
TIME_ZONE = "UTC"
INSTALLED_APPS = ["django_celery_beat"]
# Otherwise the scheduler would connect anew for each look at the table.
DATABASES = {"default": setup()["database"] | {"CONN_MAX_AGE": None}}
