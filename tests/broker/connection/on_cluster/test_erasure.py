"""An erasure reaches every node."""

import pytest

from django_delayq import Outcome, forget
from tests.project.models import Effect
from tests.project.tasks import cancel_unpaid, echo, mark_mail
from tests.support.claiming import HandWorker, do_chores
from tests.support.dumps import keys_with, tables_with

SECRET = "zoe@example.org"
USER = Effect(pk=4711)


@pytest.mark.django_db(transaction=True)
def test_jobs_and_copies_of_their_results_leave_every_node(redis_server):
    def nodes_with_the_secret():
        return [node for node in redis_server.nodes if keys_with(SECRET, node.client)]

    worker, job = HandWorker(), echo.using(about=USER).enqueue(SECRET)
    mark_mail.using(after=job, delay=60).enqueue("dependent")
    cancel_unpaid.using(about=USER).enqueue(SECRET)
    worker.succeed(*worker.claim(), SECRET)
    do_chores("mail", "default")
    assert len(nodes_with_the_secret()) >= 3

    assert forget(about=USER) is Outcome.APPLIED

    assert (nodes_with_the_secret(), tables_with(SECRET)) == ([], [])
