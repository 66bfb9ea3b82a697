import json
import os

SECRET_KEY = "tests"
INSTALLED_APPS = ["django_delayq", "bakery"]
DATABASES = {"default": json.loads(os.environ["BAKERY_DATABASE"])}
DATABASES["default"]["NAME"] = os.environ.get("BAKERY_NAME", DATABASES["default"]["NAME"])
DELAYQ = {"URL": os.environ["BAKERY_REDIS"]}
ROOT_URLCONF = "bakery.urls"
STATIC_URL = "/static/"
if "BAKERY_DELAYQ" in os.environ:
    DELAYQ = json.loads(os.environ["BAKERY_DELAYQ"])
