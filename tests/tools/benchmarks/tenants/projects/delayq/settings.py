from tests.project import settings
from tests.project.settings import *  # noqa: F403
from tests.tools.benchmarks.peers.contenders import setup

INSTALLED_APPS = [app for app in settings.INSTALLED_APPS if app != "tests.project"]
DATABASES = {"default": setup()["database"]}
DELAYQ = {"URL": setup()["url"], "IMPORTS": ["tasks"]}
