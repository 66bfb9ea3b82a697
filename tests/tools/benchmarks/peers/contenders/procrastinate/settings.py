from tests.tools.benchmarks.peers.contenders import setup

SECRET_KEY = "benchmark"
INSTALLED_APPS = ["procrastinate.contrib.django"]
DATABASES = {"default": setup()["database"]}
PROCRASTINATE_IMPORT_PATHS = ["tasks"]
