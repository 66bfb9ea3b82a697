"""What becomes of the jobs when the database or Redis is swapped for another."""

import asyncio
import socket

import pytest
from django.apps import apps
from django.db import OperationalError, connections, transaction

from django_delayq import ConfigurationError, get_queue
from django_delayq.broker import Ownership, get_server
from django_delayq.db import pairing
from django_delayq.db.audit import checkpoints, fingerprints, installations, redis_owners
from django_delayq.db.audit.fingerprints import Fingerprint
from django_delayq.exceptions import ForeignRedis
from django_delayq.models import Installation, JobRecord
from tests.db.helpers import (
    catch_up,
    delayq,
    hour,
    rows,
    timers,
    unsent,
    with_databases,
)
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, store_events

pytestmark = with_databases


@pytest.fixture
def restart(configure):
    """New settings make the process forget all that it has found out."""
    return configure


@pytest.fixture
def relocate(monkeypatch, restart):
    """The same rows, under another fingerprint."""
    monkeypatch.setattr(redis_owners, "_ANSWER_WITHIN", 0)

    def relocate(place="elsewhere", instance=None):
        monkeypatch.setattr(fingerprints, "read", lambda: Fingerprint(place, instance or place))
        restart()

    return relocate


def back_up():
    """Returns a function that takes the database back to this moment."""
    models = [m for m in apps.get_app_config("django_delayq").get_models() if not m._meta.proxy]
    saved = {model: list(model.objects.all()) for model in models}

    def go_back():
        with transaction.atomic():
            for model in models:
                model._base_manager.all().delete()
            for model in models:
                model._base_manager.bulk_create(saved[model])

    return go_back


def timer(key, at=1):
    return echo.using(key=key, at=hour(at)).enqueue()


@pytest.fixture
def inheritance(redis, relocate):
    """On a copy with an empty Redis: a job that it has as a record, and one as a row."""
    recorded = timer("recorded")
    store_events()
    row = timer("row")
    redis.flush()
    relocate()
    return recorded, row


def test_a_fingerprint_differs_between_databases_and_not_between_connections(
    records_on_each_database,
):
    first = fingerprints.read()
    connections.close_all()
    assert fingerprints.read() == first

    settings = connections[pairing.tables.records_alias()].settings_dict
    name = "NAME" if "sqlite" in settings["ENGINE"] else "HOST"
    usual, settings[name] = settings[name], "localhost"
    try:
        assert fingerprints.read().location != first.location
    finally:
        settings[name] = usual


def test_restore_adopts_what_a_moved_database_has_brought_along(inheritance):
    catch_up()
    assert timers() == {}
    assert "2 inherited jobs" in delayq("restore", "--dry-run")
    assert timers() == {}

    delayq("restore")

    assert timers() == dict.fromkeys((job.id for job in inheritance), hour(1))
    assert "inherited" not in delayq("stats")


@pytest.mark.parametrize("key", ["recorded", "row"])
def test_a_change_on_a_copy_revives_nothing_and_holds_after_a_restore(inheritance, key):
    other = "row" if key == "recorded" else "recorded"
    assert echo.by_key(key).cancel() == "not_found"
    assert echo.by_key(other).reschedule(at=hour(2)) == "not_found"
    store_events()
    assert timers() == {}

    delayq("restore")

    assert list(timers().values()) == [hour(2)]
    assert echo.by_key(other).due_at == hour(2)


def test_a_job_that_has_replaced_an_inherited_one_keeps_its_key(inheritance):
    own = [timer("recorded", 2), timer("row", 2)]
    store_events()

    delayq("restore")

    assert timers() == dict.fromkeys((job.id for job in own), hour(2))


def test_disown_ends_the_inherited_jobs_and_no_other(inheritance):
    own = timer("own")
    store_events()
    assert "has inherited 2 jobs" in delayq("stats")
    assert "Would cancel 2" in delayq("disown", "--dry-run")
    assert inheritance[0].state == "scheduled"

    assert "Cancelled 2" in delayq("disown")

    assert [job.state for job in inheritance] == ["cancelled"] * 2
    assert "Nothing to restore" in delayq("restore")
    assert (list(timers()), rows()) == ([own.id], 0)


def test_a_flush_under_a_copy_restores_only_its_own_jobs(inheritance, redis):
    own = timer("own")
    store_events()
    redis.flush()

    catch_up(unasked=True)

    assert list(timers()) == [own.id]


def test_auto_restore_takes_a_copy_for_the_real_one(inheritance, configure):
    configure(AUTO_RESTORE=True)

    catch_up(unasked=True)

    assert len(timers()) == 2


def test_an_empty_redis_at_a_new_address_is_trusted_only_after_a_restore(own_redis):
    job = timer("key")
    store_events()
    server = own_redis()

    catch_up(unasked=True)
    assert timers() == {}
    delayq("restore")
    store_events()
    server.client.flushall()
    catch_up(unasked=True)

    assert list(timers()) == [job.id]


def test_another_way_to_the_same_running_server_is_the_same_database(relocate):
    job = timer("key")

    relocate("through a pooler", instance=fingerprints.read().instance)

    assert job.cancel() == "applied"


def test_a_worker_that_lives_through_a_failover_vouches_for_the_new_server(monkeypatch, restart):
    job = timer("key")
    monkeypatch.setattr(fingerprints, "read", lambda: Fingerprint("promoted", "promoted"))

    pairing.follow_database()

    restart()
    assert job.cancel() == "applied"


@pytest.mark.parametrize("recorded", [True, False])
def test_a_copy_that_lacks_the_latest_work_is_no_move(relocate, recorded):
    timer("early")
    store_events()
    go_back = back_up()
    timer("late")
    if recorded:
        store_events()
    go_back()
    relocate()

    with pytest.raises(ForeignRedis, match="lacks what that database has done since"):
        pairing.require(may_move=True)


@pytest.mark.parametrize("audit", ["all", "off"])
def test_a_stranger_changes_nothing_and_leaves_no_row(restart, redis, monkeypatch, audit):
    job = timer("key")
    store_events()
    Installation.objects.all().delete()
    monkeypatch.setitem(connections["default"].settings_dict, "HOST", "another")
    restart(AUDIT=audit)

    with pytest.raises((ConfigurationError, ForeignRedis), match="PREFIX"):
        echo.enqueue()
    with pytest.raises(ConfigurationError, match="PREFIX"), transaction.atomic():
        job.cancel()

    assert (list(timers()), get_queue().stats().ready, rows()) == ([job.id], 0, 0)


def test_taking_redis_back_from_a_stranger_restores_our_jobs(redis):
    job = timer("key")
    store_events()
    redis.flush()
    foreign = {"installation": "a-stranger", "epoch": "theirs", "stored": f"{2**42}-0", "mark": 999}
    redis.client.hset("delayq:{default}:meta", mapping=foreign)
    later = timer("later")
    assert later.state == "pending"

    delayq("takeover")
    catch_up(unasked=True)

    assert timers().keys() == {job.id, later.id}


def test_an_earlier_releases_database_pairs_by_its_epoch(redis, restart):
    job = timer("key")
    store_events()
    Installation.objects.all().delete()
    JobRecord.objects.update(installation="")
    redis.client.hdel("delayq:{default}:meta", "installation")
    restart()

    pairing.require()
    redis.flush()
    catch_up(unasked=True)

    assert (list(timers()), installations.read().inherited) == ([job.id], ())


@pytest.mark.parametrize("receipts", ["kept", "expired"])
@pytest.mark.parametrize("server", ["the same", "another"])
def test_redis_wins_over_a_database_that_has_gone_back(redis, relocate, caplog, receipts, server):
    recorded, replaced = echo.enqueue(), timer("key")
    store_events()
    in_row = echo.enqueue()
    with unsent():
        echo.by_key("key").cancel()
    go_back = back_up()
    catch_up()
    assert len(HandWorker().run_all()) == 2
    newer = timer("key", 2)
    store_events()
    for key in redis.client.scan_iter("*:delivered:*") if receipts == "expired" else ():
        redis.client.delete(key)
        redis.client.zadd("delayq:{default}:deliveries", {key.rpartition(b":")[2]: 0})
    go_back()

    if server == "another":
        relocate()
    accepted_meanwhile = timer("other", 3)
    if server == "another":
        delayq("takeover")
    catch_up()

    expected = {newer.id: hour(2), accepted_meanwhile.id: hour(3)}
    assert "gone back in time" in caplog.text
    assert (timers(), HandWorker().run_all()) == (expected, [])
    assert [job.state for job in (recorded, in_row, replaced)] == [*["succeeded"] * 2, "cancelled"]
    store_events()
    assert JobRecord.objects.count() == 4
    redis.flush()
    catch_up(unasked=True)
    assert (timers(), HandWorker().run_all()) == (expected, [])


def test_a_row_that_was_never_sent_outlives_a_failover_of_the_database(redis):
    timer("first")
    store_events()
    with unsent():
        job = echo.enqueue()
    go_back = back_up()
    timer("second")
    store_events()
    go_back()

    catch_up()

    assert job.state == "ready"


def fail(*arguments, **keywords):
    raise OperationalError("The connection is lost.")


def test_a_copy_that_is_cut_short_still_knows_the_rows_that_it_has_inherited(
    redis, relocate, monkeypatch
):
    job = timer("row")
    redis.flush()
    relocate()
    with monkeypatch.context() as patch:
        patch.setattr(installations, "change", fail)
        with pytest.raises(OperationalError):
            pairing.require()

    delayq("restore")

    assert list(timers()) == [job.id]


@pytest.mark.parametrize(("machine", "restored"), [("production", 1), ("laptop", 0)])
def test_localhost_on_another_machine_is_a_new_address(
    redis, restart, monkeypatch, machine, restored
):
    monkeypatch.setattr(socket, "gethostname", lambda: "production")
    restart()
    timer("key")
    store_events()
    redis.flush()
    monkeypatch.setattr(socket, "gethostname", lambda: machine)
    restart()

    catch_up(unasked=True)

    assert len(timers()) == restored


def test_a_running_worker_keeps_its_address_however_many_others_come():
    pairing.require()
    Installation.objects.update(addresses=[str(number) for number in range(200)])

    pairing.follow_database()

    assert installations.restores_unasked()
    assert len(Installation.objects.get().addresses) == 200


def test_a_move_that_is_cut_short_goes_on_where_redis_has_a_new_address_too(relocate, monkeypatch):
    job = timer("key")
    store_events()
    Installation.objects.update(addresses=["the old one"])
    relocate()
    with monkeypatch.context() as patch:
        patch.setattr(Ownership, "hand_over", fail)
        with pytest.raises(OperationalError):
            pairing.require(may_move=True)

    pairing.require(may_move=True)

    assert job.cancel() == "applied"


def test_a_refusal_stays_a_refusal_if_the_database_fails_meanwhile(redis, monkeypatch):
    """Any other error would end the worker's thread that has met it."""
    timer("key")
    Installation.objects.update(earlier_token="earlier")
    redis.client.hset("delayq:{default}:meta", "installation", "a-stranger")
    monkeypatch.setattr(checkpoints, "queues", fail)

    with pytest.raises(ForeignRedis):
        HandWorker().run_all()


def test_a_first_call_in_a_transaction_reaches_our_redis_by_a_new_address(restart):
    timer("key")
    Installation.objects.update(addresses=["the workers' own"])
    restart()
    get_server().identity.route = "route:new"

    with transaction.atomic():
        get_queue().pause()

    assert get_queue().stats().paused


def test_a_strangers_first_call_raises_on_an_event_loop_too(restart):
    timer("key")
    store_events()
    Installation.objects.all().delete()
    restart(AUDIT="off")
    get_server().identity.route = "route:new"

    async def view():
        echo.enqueue()

    with pytest.raises(ConfigurationError, match="PREFIX"):
        asyncio.run(view())
    assert rows() == 0


def test_a_copy_under_auto_restore_cannot_take_the_first_databases_redis_later(
    redis, relocate, configure
):
    timer("key")
    store_events()
    theirs = installations.read().token
    redis.flush()
    relocate()
    configure(AUTO_RESTORE=True)
    pairing.require()
    redis.client.hset("delayq:{default}:meta", "installation", theirs)

    with pytest.raises(ForeignRedis):
        HandWorker().run_all()
