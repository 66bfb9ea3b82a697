from functools import partial

from django.tasks import task
from django_absurd import absurd_params, get_absurd_context

from tests.tools.benchmarks.peers import probe


def plain(place, total):
    if place == 3:
        probe.count(total)


@task
def three_steps(total):
    context = get_absurd_context()
    for place in (1, 2, 3):
        context.step(f"step-{place}", partial(plain, place, total))


def enqueue_ping():
    start("plain", None, 1)


def start(steps, key, total):
    assert steps == "plain"
    keyed = three_steps if key is None else absurd_params(idempotency_key=key).bind(three_steps)
    keyed.enqueue(total)
