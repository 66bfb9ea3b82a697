from tests.tools.benchmarks.peers.contenders import setup

SECRET_KEY = "benchmark"
INSTALLED_APPS = ["django_vtasks"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
TASKS = {
    "default": {
        "BACKEND": "django_vtasks.backends.valkey.ValkeyTaskBackend",
        "OPTIONS": {"BROKER_URL": setup()["url"]},
    }
}
if setup()["purpose"] == "batches":
    VTASKS_QUEUES = {"default": {"batch": {"count": 100, "timeout": 0.01}}}
