"""What holds for every script."""

import pytest

from django_delayq import BrokerError, CurrentJob, Progress, get_queue
from django_delayq.broker import (
    Cancel,
    Deliveries,
    DeliveryStep,
    Dependencies,
    Eraser,
    EventBatch,
    EventStream,
    Inspection,
    Leases,
    MetricsStore,
    Ownership,
    Pauses,
    PauseState,
    Position,
    RateWindows,
    ReadSnapshot,
    Target,
    TaskMetrics,
    Totals,
    WorkerRegistry,
    check_for_loss,
    find_damage,
    get_server,
    get_store,
    mark_synced,
    monotonic,
    read_start_conditions,
    rebuild,
    share_waits,
)
from django_delayq.broker.connection import client as client_module
from django_delayq.broker.connection import scripts
from django_delayq.broker.dead_letters import DeadLetterSet
from django_delayq.broker.schedules import mark_rows_fired, note_manual_run, read_schedules
from django_delayq.core.job import Report
from django_delayq.engine.schedules.in_code import Ticker
from django_delayq.worker.execution import outcomes
from tests.broker.looking import BASE, commands_run, depths, ids, listed
from tests.project.models import Effect
from tests.project.tasks import echo
from tests.support.claiming import declare_task, do_chores, first_events
from tests.support.waiting import wait_for

pytestmark = pytest.mark.usefixtures("scratch_registry")

ALL_SCRIPTS = {file.stem for file in scripts._LUA.glob("*.lua")}


def use_every_script(worker):
    leases, stream = Leases(get_server(), "default"), EventStream(get_server(), "default")
    job = echo.using(key=7, delay=60).enqueue()
    assert listed("scheduled") == [job]
    assert echo.by_key(7).reschedule(delay=0) == "applied"
    assert listed("ready") == [job]
    [claimed] = worker.claim()
    assert leases.check_claims(worker.owner, [claimed.claim_id]).held == {claimed.claim_id}
    assert get_store("default").cancels(worker.owner) == {}
    assert leases.renew([worker.owner]).silent_owners == []
    leases.expire_group_limits()
    leases.settle([outcomes.lost(*leases.claimed_by(worker.owner, gone=True), "killed")])
    assert worker.bury(*worker.claim()) == "dead"
    assert job.replay() == "applied"
    assert worker.bury(*worker.claim()) == "dead"
    assert get_queue().discard() == 1
    assert echo.enqueue().cancel() == "applied"
    assert (job.state, depths()) == ("discarded", {})
    assert stream.span()
    [event] = stream.latest([job.id.rpartition(".")[2]]).events.values()
    assert event.kind == "discarded"
    assert len(first_events()) == 12
    assert len(stream.preview(EventBatch([], 0, [], "0-0", True)).batch.events) == 12
    assert get_store("default").existing([job.id.rpartition(".")[2]]) == set()
    assert check_for_loss(get_server(), "default", Position()).status == "total_loss"
    # Otherwise a slow reading of Redis's clock would date the basis before the batch above.
    after_the_batch = get_server().run("read_clock", "default")
    wait_for(lambda: get_server().clock("default").not_after(monotonic()) > after_the_batch)
    deliveries, basis = Deliveries(get_server(), "default"), ReadSnapshot(monotonic())
    for needs_room in (True, False):
        step = DeliveryStep(f"row-{needs_room}", Cancel(Target("nothing")))
        assert deliveries.deliver([[step]], basis, needs_room=needs_room)[step.name].is_new
    assert deliveries.receipts([step.name])[step.name].reply == "not_found"
    use_flow_control(worker)
    use_inspection(worker)
    assert find_damage(get_server(), "default") == []
    assert find_damage(get_server(), "default", read_only=True) == []
    assert rebuild(get_server(), "default").stage == "whole"


def use_flow_control(worker):
    dependent = echo.using(after=echo.enqueue()).enqueue()
    do_chores()
    worker.succeed(*worker.claim(), "result")
    do_chores()
    [claimed] = worker.claim()
    assert (claimed.id, CurrentJob(claimed).results()) == (dependent.id, ["result"])
    assert not Dependencies(get_server(), "default").is_needed(claimed.token)
    assert share_waits(get_server(), "owner", [], 60) == {"owner": []}
    Dependencies(get_server(), "default").sweep_deaths(lambda job, outcome: None)
    get_queue().pause()
    get_queue().resume()
    ticker = Ticker(declare_task(every=3600, rate_limit="1/s")._options)
    ticker._watermarks.mark_fired(1, "-")
    assert ticker.fire(get_store("default").now()).ticks == 1
    assert len(worker.run_all()) == 1
    RateWindows(get_server(), "default", "").refill([], 0)


def use_inspection(worker):
    inspection, history = Inspection(get_server(), "default"), MetricsStore(get_server(), "default")
    job = echo.using(about=Effect(pk=7)).enqueue()
    [claimed] = worker.claim()
    get_store("default").save_progress([Report(claimed, Progress(1, 2))])
    assert ids(inspection.about("project.effect:7", 5)) == [job.id]
    assert [found.progress for found in inspection.summaries([claimed.token])] == [Progress(1, 2)]
    assert inspection.counts([60]).tasks == {echo.name: 2}
    assert get_store("default").retries() == {}
    assert not Pauses(get_server(), "default").has_lost(PauseState(True, 0, "-"))
    assert inspection.dependents(claimed.token, 5) == []
    dependencies = Dependencies(get_server(), "default")
    assert dependencies.find_dependents([claimed.token], 5) == []
    assert list(dependencies.still_waiting([claimed.token])) == []
    assert DeadLetterSet(get_server(), "default", "", claimed.due).count() == 0
    note_manual_run(get_server(), "default", "nightly", claimed.token, "Ada L")
    mark_rows_fired(get_server(), "default", 1)
    assert read_schedules(get_server(), "default", [["nightly"]])[0].manual.user == "Ada L"
    assert inspection.models_in_use(["shop.unheard"]) == []
    history.add(("sender", 1), {"task": Totals(TaskMetrics(succeeded=1))})
    assert history.last_hour().tasks["task"] == history.totals()["task"].metrics
    assert job.id in ids(*get_store("default").scan())
    assert Ownership(get_server(), "default").look().token == ""
    assert WorkerRegistry(get_server(), "default").workers() == []
    assert WorkerRegistry(get_server(), "default").count_claims([worker.owner]) == {worker.owner: 2}
    assert read_start_conditions(get_server(), claimed, "", 15).lease_ends > 0
    assert get_server().run("try_commands", "default") is None
    mark_synced(get_server(), "default", worker.claims.required_permit.generation, 0, None)
    eraser = Eraser(get_server(), "default")
    tokens = list(eraser.tokens_about("project.effect:7"))
    assert eraser.erase_jobs(tokens, record=False) == {claimed.token: "running"}
    eraser.erase_results([job.id])
    eraser.delete_events("", tokens)


def test_nobody_notices_a_script_flush_before_each_operation(worker, client, monkeypatch):
    used = set()

    def after_a_flush(name):
        client.script_flush()
        used.add(name)
        return scripts.script(name)

    monkeypatch.setattr(client_module, "script", after_a_flush)
    use_every_script(worker)

    assert used == ALL_SCRIPTS


@pytest.mark.real_redis
def test_no_operation_walks_the_keyspace_or_searches_a_list(worker, client):
    client.config_resetstat()

    use_every_script(worker)

    assert "zrange" in commands_run(client)
    assert not commands_run(client).keys() & {"keys", "scan", "hgetall", "smembers", "lrem", "lpos"}


def test_all_keys_of_a_queue_share_its_prefix_and_hash_tag(worker, client):
    use_every_script(worker)

    assert {key[: len(BASE)] for key in client.scan_iter()} == {BASE.encode()}


@pytest.mark.parametrize("name", sorted(ALL_SCRIPTS))
def test_a_newer_format_is_refused_before_anything_changes(client, name):
    client.hset(BASE + "meta", "format", 2)

    with pytest.raises(BrokerError, match=r"in format 2, .* Upgrade"):
        get_server().run(name, "default")
    assert client.dbsize() == 1
