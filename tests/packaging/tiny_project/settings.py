import os

SECRET_KEY = "only for tests"
INSTALLED_APPS = ["django_delayq", "store"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3"}}
DELAYQ = {"URL": os.environ["REDIS_URL"]}
