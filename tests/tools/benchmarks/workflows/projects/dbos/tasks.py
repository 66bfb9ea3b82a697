"""Run as a script, this is the worker. The caller has only a client."""

import threading
from functools import cache

from dbos import DBOS, DBOSClient, SQLAlchemyDatasource, run_dbos_database_migrations

from tests.tools.benchmarks.peers import probe
from tests.tools.benchmarks.peers.contenders import setup

_URL = "postgresql+psycopg://{USER}@{HOST}:{PORT}/{NAME}".format(**setup()["database"])
_NAME = "benchmark"


def _step(place, total):
    if place == 3:
        probe.count(total)


def work():
    DBOS(config={"name": _NAME, "system_database_url": _URL, "log_level": "WARNING"})
    datasource = SQLAlchemyDatasource.create(_URL)

    @DBOS.step()
    def plain(place, total):
        _step(place, total)

    # Django's level. At its default, SERIALIZABLE, concurrent steps may have to be repeated.
    @datasource.transaction(isolation_level="READ COMMITTED")
    def atomic(place, total):
        _step(place, total)

    @DBOS.workflow(name="three_steps")
    def three_steps(steps, total):
        for place in (1, 2, 3):
            (atomic if steps == "atomic" else plain)(place, total)

    DBOS.launch()
    DBOS.register_queue(_NAME)
    threading.Event().wait()


def migrate():
    run_dbos_database_migrations(_URL)


def enqueue_ping():
    start("plain", None, 1)


def start(steps, key, total):
    options = {"queue_name": _NAME, "workflow_name": "three_steps"}
    keyed = {} if key is None else {"deduplication_id": key}
    _client().enqueue(options | keyed, steps, total)


@cache
def _client():
    return DBOSClient(system_database_url=_URL, application_name=_NAME)


if __name__ == "__main__":
    work()
