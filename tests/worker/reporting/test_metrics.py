import asyncio
import subprocess
import sys

import pytest
from django.db import connections
from django.urls import path
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.openmetrics import parser as openmetrics
from prometheus_client.parser import text_string_to_metric_families

from django_delayq import ConfigurationError, get_queue
from django_delayq.broker import get_server
from django_delayq.broker.metrics import MetricsStore
from django_delayq.metrics import Collector, metrics_view
from tests.broker.looking import commands_run
from tests.db.helpers import unsent
from tests.project.flow import crash_if
from tests.project.tasks import echo, explode, flaky, mark
from tests.support.proxy import Proxy

urlpatterns = [
    path("metrics", metrics_view),
    path("guarded", metrics_view, {"token": "sesame"}),
    path("forgotten", metrics_view, {"token": None}),
]


@pytest.fixture(autouse=True)
def _mounted(settings):
    settings.ROOT_URLCONF = __name__


class Scrape:
    def __init__(self, text):
        families = text_string_to_metric_families(text.decode())
        self._samples = [sample for family in families for sample in family.samples]

    def __call__(self, name, **labels):
        """The values of the samples that have these labels, in the default queue."""
        return [
            sample.value
            for sample in self._samples
            if sample.name == f"delayq_{name}"
            and sample.labels.get("queue", "default") == "default"
            and labels.items() <= sample.labels.items()
        ]


def scrape(client):
    response = client.get("/metrics")
    assert response.status_code == 200
    assert "no-store" in response["Cache-Control"]
    return Scrape(response.content)


def test_a_scrape_shows_what_workers_have_done_even_without_audit(burst, client, configure):
    configure(AUDIT="off")
    echo.enqueue_many([()] * 30)
    echo.using(expires=0.001).enqueue()
    explode.enqueue()
    flaky.enqueue("x", 2)
    burst("-v0", "--max-jobs", "20")
    get_queue().pause()
    echo.enqueue_many([()] * 2)
    echo.using(delay=3600).enqueue()

    found = scrape(client)

    # Succeeded, failed, dead, expired and discarded.
    assert found("outcomes_total", task=echo.name) == [30, 0, 0, 1, 0]
    assert found("outcomes_total", task=explode.name) == [0, 1, 1, 0, 0]
    assert found("outcomes_total", task=flaky.name) == [1, 1, 0, 0, 0]
    assert found("outcomes_total", task=mark.name) == [0, 0, 0, 0, 0]
    assert found("outcomes_total", queue="default", task="<other>") == [0, 0, 0, 0, 0]
    for name in ("duration_seconds", "lateness_seconds"):
        bins = found(f"{name}_bucket", task=echo.name)
        assert bins == sorted(bins)
        assert bins[-2:] == found(f"{name}_count", task=echo.name) * 2 == [30, 30]
        assert found(f"{name}_sum", task=echo.name) > [0]
    assert [found("jobs", state=s) for s in ("scheduled", "ready", "dead")] == [[1], [2], [1]]
    assert found("up") == found("outbox_up") == found("paused") == [1]
    assert found("dropped_events") == found("outbox_unsent") == found("outbox_age_seconds") == [0]
    assert found("lag_seconds") > [0]

    response = client.get(
        "/metrics", headers={"Accept": "application/openmetrics-text; version=1.0.0"}
    )
    assert list(openmetrics.text_string_to_metric_families(response.content.decode()))


def test_the_supervisor_counts_the_attempts_that_a_crash_loses(manage):
    crash_if.enqueue(True)
    worker = manage("runqueue", "--queues", "default")
    worker.wait_for_output("attempt 1 was lost")

    assert worker.stop() == 0

    figures = MetricsStore(get_server(), "default").last_hour().tasks[crash_if.name]
    assert figures.failed == worker.output.count("was lost")


@pytest.mark.parametrize("fault", ["silent", "gone"])
def test_without_redis_a_scrape_says_so_and_still_shows_the_outbox(
    client, configure, own_redis, fault
):
    server = own_redis()
    with Proxy(server.port) as proxy:
        configure(URL=proxy.url)
        with unsent():
            echo.enqueue()
        {"silent": proxy.black_hole, "gone": server.kill}[fault]()

        found = scrape(client)

    assert (found("up"), found("jobs"), found("outcomes_total")) == ([0], [], [])
    assert found("outbox_up") == found("outbox_unsent") == [1]
    assert found("outbox_age_seconds") > [0]


def test_without_a_database_a_scrape_lacks_only_the_outbox(client, postgres_server, monkeypatch):
    with unsent("postgres"):
        echo.using(database="postgres").enqueue()
    monkeypatch.setitem(connections["postgres"].settings_dict, "ATOMIC_REQUESTS", True)
    postgres_server.stop()
    try:
        found = scrape(client)
    finally:
        postgres_server.start()
        connections["postgres"].close()

    assert (found("outbox_up"), found("outbox_unsent")) == ([0], [])
    assert (found("up"), found("jobs", state="ready")) == ([1], [0])


def test_a_token_is_the_only_way_in_where_one_is_set(client, settings):
    settings.MIDDLEWARE = [
        *settings.MIDDLEWARE,
        "django.contrib.auth.middleware.LoginRequiredMiddleware",
    ]

    def status(authorization):
        return client.get("/guarded", headers={"Authorization": authorization}).status_code

    assert {status(text) for text in ("", "Bearer ", "Bearer sésame", "Basic sesame")} == {401}
    assert status("Bearer sesame") == 200
    assert client.post("/metrics").status_code == 405
    with pytest.raises(ConfigurationError, match="Give it a secret"):
        client.get("/forgotten")


def test_a_projects_own_registry_reads_nothing_until_it_is_scraped(redis_server):
    async def as_an_asgi_app_would():
        return Scrape(generate_latest(registry))

    registry = CollectorRegistry(auto_describe=True)
    redis_server.client.config_resetstat()
    registry.register(Collector())
    assert not commands_run(redis_server.client).keys() & {"eval", "evalsha"}
    echo.enqueue()

    found = asyncio.run(as_an_asgi_app_would())

    assert found("jobs", state="ready") == found("outbox_up") == [1]


def test_only_the_metrics_need_the_library_and_they_name_the_extra():
    program = (
        "import sys; sys.modules['prometheus_client'] = None\n"
        "import django_delayq; print('imported')\n"
        "import django_delayq.metrics"
    )

    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert ran.stdout == "imported\n"
    assert ran.stderr.endswith("Install django-delayq[prometheus].\n")
