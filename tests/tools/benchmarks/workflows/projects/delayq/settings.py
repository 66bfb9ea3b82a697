from tests.tools.benchmarks.peers.contenders import setup

SECRET_KEY = "benchmark"
INSTALLED_APPS = ["django_delayq"]
DATABASES = {"default": setup()["database"]}
DELAYQ = {"URL": setup()["url"], "IMPORTS": ["tasks"]}
