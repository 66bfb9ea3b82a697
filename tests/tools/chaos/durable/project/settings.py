"""The project that the durable trials serve, before the deploy."""

from tests.tools.chaos.project.settings import *  # noqa: F403

INSTALLED_APPS = ["django_delayq", "tests.tools.chaos.durable.project"]
RELEASE = 1
