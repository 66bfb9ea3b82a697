"""The project after the deploy, which changes the body of the workflow `order`."""

from tests.tools.chaos.durable.project.settings import *  # noqa: F403

RELEASE = 2
