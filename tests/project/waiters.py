"""Tasks that wait for another job's result."""

from concurrent.futures import ThreadPoolExecutor

from django.db import connections

from django_delayq import current_job, delayed_task, get_job
from tests.project.tasks import echo
from tests.project.troubles import await_gate, wait_at_gate


@delayed_task(retry=0)
def wait_for_echo(queue="default", timeout=None, gate=None, alias=None):
    if gate:
        wait_at_gate(gate)
    if alias:
        connections[alias].ensure_connection()
    return echo.using(queue=queue).enqueue("echo").result(timeout)


@delayed_task(retry=0)
async def await_echo():
    return await (await echo.aenqueue("echo")).aresult()


@delayed_task(retry=0)
async def block_the_loop_for_a_result(job_id=None):
    with ThreadPoolExecutor(1) as thread:
        call = (get_job, job_id) if job_id else (await_gate.enqueue, "never opens")
        job = thread.submit(*call).result()
    return job.result()


@delayed_task(retry=0)
def wait_for_itself():
    return get_job(current_job().id).result()


@delayed_task(retry=0)
def wait_for_own_dependent():
    return echo.using(after=current_job().id).enqueue().result()


@delayed_task(retry=0, concurrency=1)
def wait_behind_own_limit(group=None):
    return wait_behind_own_limit.using(group=group).enqueue().result() if group else "inner"


@delayed_task(retry=0, atomic=True)
def wait_before_the_commit():
    return echo.enqueue().result()


@delayed_task(retry=0, group_rate_limit="1/4s")
def wait_behind_own_rate(group=None):
    return wait_behind_own_rate.using(group=group).enqueue().result() if group else "inner"
