"""The project that the chaos run serves. The rig fills in where its servers are."""

import json
import os

SECRET_KEY = "chaos"
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = ["django_delayq", "tests.tools.chaos.project"]

globals().update(json.loads(os.environ["DELAYQ_TEST_SETTINGS"]))
