"""A page asks the database and Redis for as much, however many jobs and records there are."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.admin.backoffice import ROOT
from tests.admin.browser import JOBS, SCHEDULES
from tests.admin.scenery import many_dead_letters
from tests.admin.tour import set_the_scene
from tests.project.models import Effect
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, store_events


@pytest.mark.django_db(transaction=True)
@pytest.mark.usefixtures("backoffice", "nightly")
def test_every_page_costs_a_fixed_number_of_queries_and_commands(operator, redis_server):
    urls = [*set_the_scene(), f"{SCHEDULES}run/?task=nightly"]
    urls.append(JOBS.replace("/admin/", ROOT))  # this site names the jobs' objects
    task = echo.using(about=Effect.objects.get())
    HandWorker().claim()

    def grow(count):
        many_dead_letters(count, task)
        task.using(delay=3600).enqueue_many([(n,) for n in range(count)])
        store_events()

    def cost(url):
        operator.open(url)
        redis_server.client.config_resetstat()
        with CaptureQueriesContext(connection) as queries:
            assert operator.open(url).status == 200
        commands = redis_server.client.info("commandstats")
        assert not any("COUNT(" in query["sql"] or "OFFSET" in query["sql"] for query in queries)
        return len(queries), sum(figures["calls"] for figures in commands.values())

    grow(250)
    few = {url: cost(url) for url in urls}
    grow(750)

    assert {url: cost(url) for url in urls} == few
