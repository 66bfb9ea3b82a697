"""Only the worker imports this, or every test's worker would tick."""

from django_delayq import delayed_task
from tests.core.hooks.jobs import surroundings
from tests.project.journal import note


@delayed_task(every=1)
def look_each_second():
    note("ran", label=surroundings())
