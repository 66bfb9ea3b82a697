import pytest

from django_delayq import delayed_task


@pytest.fixture(autouse=True)
def _eager(settings):
    settings.DELAYQ = {"EAGER": True}


@pytest.fixture
def note(log):
    """A task that appends its label to `log`, and returns it."""

    @delayed_task(name="note")
    def note(label):
        log.append(label)
        return label

    return note


@pytest.fixture
def fail(log):
    @delayed_task(name="fail")
    def fail(label="fail"):
        log.append(label)
        raise ValueError(label)

    return fail
