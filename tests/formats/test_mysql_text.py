"""Text is exact on MySQL, whatever character sets the database and the connection have."""

from contextvars import copy_context

import pytest
from django.core.management import call_command
from django.db import connections
from django.db.migrations.executor import MigrationExecutor
from django.utils import timezone

from django_delayq.models import JobRecord
from django_delayq.worker.execution import outcomes
from django_delayq.worker.execution.atomic import run_atomically
from tests.db.helpers import delayq, with_databases
from tests.project.models import Effect
from tests.support.claiming import HandWorker, dead_letter, declare_task, store_events

pytestmark = [
    with_databases,
    pytest.mark.usefixtures("records_on_mysql", "scratch_registry"),
    pytest.mark.whole_server,
]

TEXT = "Zoë 🎉 订单"
SETUPS = {
    "latin1": ("latin1", {"charset": "latin1"}),
    "utf8mb3": ("utf8mb3", {"init_command": "SET NAMES utf8mb3 COLLATE utf8mb3_bin"}),
}


def ask(sql):
    with connections["mysql"].cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchall()


@pytest.fixture(params=SETUPS.values(), ids=SETUPS)
def narrow_database(request, redis_server, monkeypatch):
    """Its tables are those of the first release, with one record."""
    (charset, options), database = request.param, connections["mysql"]
    ask(f"CREATE DATABASE narrow CHARACTER SET {charset}")
    database.close()
    with monkeypatch.context() as patch:
        patch.setitem(database.settings_dict, "NAME", "narrow")
        patch.setitem(
            database.settings_dict, "OPTIONS", database.settings_dict["OPTIONS"] | options
        )
        patch.setattr(database, "execute_wrappers", [])
        then = MigrationExecutor(database).migrate([("django_delayq", "0001_initial")]).apps
        now = timezone.now()
        then.get_model("django_delayq", "JobRecord").objects.create(
            job_id="earlier", version=1, key="Zoë", state="cancelled", enqueued_at=now, due_at=now
        )
        yield
        database.close()
    ask("DROP DATABASE narrow")


def test_text_is_exact_through_a_flush_and_a_restore(narrow_database, redis_server, monkeypatch):
    session = "SELECT @@character_set_client, @@character_set_results, @@collation_connection"
    usual = ask(session)
    call_command("migrate", "django_delayq", database="mysql", verbosity=0)
    monkeypatch.setattr(
        "django_delayq.core.options.related_object.label_of", lambda instance: f"shop.guest:{TEXT}"
    )
    task, worker = declare_task("订单", concurrency=5), HandWorker()

    dead = dead_letter(task, error=ValueError(TEXT))
    finished = task.enqueue()
    [claimed] = worker.claim()
    for result in (TEXT, "the marker's is used"):
        settlement = copy_context().run(
            run_atomically, claimed, "mysql", lambda result=result: result
        )
    worker.settle(settlement)
    keys = [TEXT, TEXT.upper(), TEXT.replace("ë", "e"), TEXT.replace("🎉", "📦")]
    timer = task.using(delay=60, group=TEXT, about=Effect(pk=1))
    timers = [timer.using(key=key).enqueue(key) for key in keys]
    store_events()
    redis_server.client.flushall()

    assert task.by_key(TEXT).cancel() == "applied"
    delayq("restore")

    assert [job.state for job in timers] == ["cancelled", "scheduled", "scheduled", "scheduled"]
    timers[3].reschedule(delay=0)
    [job] = HandWorker(lease=0.001).claim()
    assert (job.task, job.key, job.payload.decode()) == ("订单", keys[3], f'[["{keys[3]}"]]')
    assert (job.extras["group"], job.about) == (TEXT, f"shop.guest:{TEXT}")
    assert (finished.result(), dead.info().error.message) == (TEXT, TEXT)
    assert settlement.outcome == outcomes.succeeded(claimed, TEXT).outcome
    assert JobRecord.objects.get(pk=dead.id).events.exclude(error="")[0].error.endswith(TEXT)
    assert JobRecord.objects.get(pk="earlier").key == "Zoë"
    assert ask(session) == usual
    # Also in columns that later migrations add.
    assert not ask(
        "SELECT table_name, column_name FROM information_schema.columns "
        "WHERE table_schema = 'narrow' AND table_name LIKE 'django_delayq%' "
        "AND character_set_name <> 'utf8mb4' AND column_name NOT IN ('job_id', 'record_id')"
    )
