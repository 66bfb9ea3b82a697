"""Tasks that report their progress, and tasks whose errors repeat their secrets."""

from django_delayq import current_job, delayed_task
from tests.project.journal import note
from tests.project.troubles import wait_at_gate


@delayed_task
def count_to(total, gate=None):
    if gate:
        wait_at_gate(gate)
    for done in range(total + 1):
        current_job().progress(done, total, f"row {done}")
    note("counted")


@delayed_task
async def count_async_to(total):
    current_job().progress(0, total)
    await current_job().aprogress(total, total, f"row {total}")


@delayed_task(retry=0, secrets=["IBAN"])
def pay(order, iban, options):
    token = options.pop("headers")["Authorization"].removeprefix("Bearer ")
    try:
        raise KeyError(token)
    except KeyError as error:
        raise PermissionError(f"order {order}: {iban} was refused with {token}") from error
