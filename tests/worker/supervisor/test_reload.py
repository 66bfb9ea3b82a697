from django_delayq import delayed_task
from tests.worker.helpers import wait_for_result

SOURCE = """
from django_delayq import delayed_task

@delayed_task(name="version")
def version():
    return {}
"""


def test_a_change_restarts_the_worker_and_a_broken_one_does_not(
    manage, configure, tmp_path, scratch_registry
):
    @delayed_task(name="version")
    def version():
        raise AssertionError("only the worker's definition runs")

    module = tmp_path / "changing.py"
    module.write_text(SOURCE.format("'old'"))
    configure(IMPORTS=["changing"])
    worker = manage("runqueue", "--reload", environment={"PYTHONPATH": str(tmp_path)})
    assert wait_for_result(version.enqueue()) == "old"

    module.write_text(SOURCE.format("'unfinished"))
    worker.wait_for_output("the project does not start")
    assert "SyntaxError" in worker.output
    assert version.enqueue().result(30) == "old"

    module.write_text(SOURCE.format("'newer'"))
    worker.wait_for_output("  queues", count=2)
    assert version.enqueue().result(30) == "newer"
    assert worker.stop() == 0
