import importlib

from django_delayq import delayed_task

SOURCE = """
from django_delayq import delayed_task

async def work():
    return 1

@delayed_task
async def forgets_to_await():
    return work()

@delayed_task(atomic=True)
async def returns_a_generator():
    return (number for number in [1])
"""


def test_a_worker_reports_work_that_never_ran(burst, package, configure, scratch_registry):
    (package / "jobs.py").write_text(SOURCE)
    configure(IMPORTS=["bakery.jobs"])
    module = importlib.import_module("bakery.jobs")
    jobs = [module.forgets_to_await.enqueue(), module.returns_a_generator.enqueue()]
    unknown = delayed_task(name="elsewhere")(lambda: None).enqueue()

    burst(environment={"PYTHONPATH": str(package.parent)})

    assert [(job.state, job.attempts) for job in jobs] == [("dead", 1)] * 2
    assert all("never ran" in job.info().error.message for job in jobs)
    assert 'DELAYQ["IMPORTS"]' in unknown.info().error.message
