SECRET_KEY = "test"
INSTALLED_APPS = ["django_celery_beat", "django_delayq"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
TIME_ZONE = "America/New_York"
DELAYQ = {"QUEUES": {"mail": {}}}
SILENCED_SYSTEM_CHECKS = ["delayq.W005"]
