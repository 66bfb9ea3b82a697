"""The backend in eager mode. These tests may not use the database."""

import pytest

from tests.backend.framework import Status, signals


@pytest.fixture(autouse=True)
def _eager(settings):
    settings.DELAYQ = {"EAGER": True}


def test_a_task_runs_at_once_and_its_result_has_its_history(jobs):
    result = jobs.add.enqueue(1, second=2)
    result.refresh()

    assert (result.status, result.return_value, result.attempts) == (Status.SUCCESSFUL, 3, 1)
    assert jobs.add.get_result(result.id).args == [1]


def test_the_signals_keep_their_order(jobs):
    names, sent = ["task_enqueued", "task_started", "task_finished"], []
    receivers = {name: lambda name=name, **_: sent.append(name) for name in names}
    for name, receiver in receivers.items():
        getattr(signals, name).connect(receiver)

    jobs.add.enqueue(1)

    assert sent == names
