from tests.tools.benchmarks.peers.contenders import setup

SECRET_KEY = "benchmark"
INSTALLED_APPS = ["django_tasks_db"]
# Its worker would otherwise connect again for each job.
DATABASES = {"default": setup()["database"] | {"CONN_MAX_AGE": None}}
TASKS = {"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}}
