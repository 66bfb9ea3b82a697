import json
from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.db import connections, transaction
from django.utils import timezone

from django_delayq import get_queue
from django_delayq.broker import get_server
from django_delayq.models import JobRecord
from tests.project.tasks import cancel_unpaid, echo, explode, mark_mail
from tests.support.claiming import HandWorker, dead_letter, do_chores, store_events

pytestmark = [
    pytest.mark.django_db(transaction=True),
    pytest.mark.usefixtures("redis_server"),
]

UNKNOWN = "default." + "0" * 20
EACH_VERB = pytest.mark.parametrize("verb", ["replay", "discard"])


def delayq(*arguments, **options):
    output = StringIO()
    call_command("delayq", *arguments, stdout=output, stderr=output, **options)
    return output.getvalue()


def words(text):
    return " ".join(text.split())


@pytest.fixture
def letters(redis_server):
    return {
        "explode": dead_letter(explode),
        "timeout": dead_letter(echo, error=TimeoutError("gateway asleep")),
        "mail": dead_letter(mark_mail, "a"),
    }


def revived_or_gone(letters):
    return {name for name, job in letters.items() if job.state != "dead"}


@pytest.fixture
def without_tables(records_on_each_database):
    database = connections[JobRecord.objects.db]
    with database.cursor() as cursor:
        cursor.execute("ALTER TABLE django_delayq_jobrecord RENAME TO hidden")
    yield
    with database.cursor() as cursor:
        cursor.execute("ALTER TABLE hidden RENAME TO django_delayq_jobrecord")


def test_stats_prints_each_queue_as_a_table_or_as_json(letters):
    cancel_unpaid.enqueue(1)

    text = words(delayq("stats"))
    figures = json.loads(delayq("stats", "--json"))

    assert text.startswith("queue scheduled waiting ready running dead lag")
    assert "default 0 0 0 0 2 -" in text
    assert (figures["orders"]["scheduled"], figures["mail"]["dead"]) == (1, 1)


def test_stats_warns_of_dropped_audit_events(configure):
    configure(AUDIT_BACKLOG=1, OUTBOX=False)
    echo.enqueue(1), echo.enqueue(2)

    assert "dropped 1 audit event." in delayq("stats")


def test_show_joins_the_live_state_to_the_recorded_history():
    job = dead_letter(explode, "why")
    store_events()
    job.replay()

    text = words(delayq("show", job.id))

    assert "State ready" in text
    assert 'Payload [["why"]]' in text
    assert "failed attempt 1 on by-hand" in text
    assert "then dead ValueError: boom" in text
    assert "Traceback" in delayq("show", job.id, "-v2").split("History")[1]


def test_show_falls_back_on_the_record(redis_server):
    job = echo.enqueue()
    worker = HandWorker()
    worker.succeed(*worker.claim(), result=42)
    store_events()
    redis_server.client.flushall()

    assert "Result 42" in words(delayq("show", job.id))


def test_show_escapes_control_characters():
    job = dead_letter(explode, error=ValueError("\x1b[2J"))

    assert "\x1b" not in delayq("show", job.id)


@pytest.mark.parametrize("verb", ["show", "replay", "discard"])
def test_a_wrong_id_is_an_error_that_says_what_is_wrong(verb):
    with pytest.raises(CommandError, match="is no job id"):
        delayq(verb, "4711")
    with pytest.raises(CommandError, match=r"no (such )?job"):
        delayq(verb, UNKNOWN)


@EACH_VERB
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--all"], {"explode", "timeout", "mail"}),
        (["--queue", "mail"], {"mail"}),
        (["--task", explode.name], {"explode"}),
        (["--error", "asleep"], {"timeout"}),
        (["--queue", "default", "--error", "ValueError"], {"explode"}),
        (["--error", "unheard of"], set()),
    ],
)
def test_filters_choose_the_dead_letters(letters, verb, arguments, expected):
    assert f"{verb.title()}ed {len(expected)} dead letter" in delayq(verb, *arguments)
    assert revived_or_gone(letters) == expected


@pytest.mark.parametrize(("verb", "state"), [("replay", "ready"), ("discard", "discarded")])
def test_ids_from_several_queues_are_each_counted_once(letters, verb, state):
    chosen = [letters[name] for name in ("explode", "mail", "explode")]

    assert "ed 2 dead letters." in delayq(verb, *(job.id for job in chosen))
    assert [job.state for job in letters.values()] == [state, "dead", state]


@EACH_VERB
@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "Say which dead letters"),
        (["--task", ""], "--task is empty"),
        (["--queue", ""], "--queue is empty"),
        (["--queue", "mial"], "Did you mean 'mail'"),
        (["--task", explode.name[:-1]], f"Did you mean '{explode.name}'"),
        ([UNKNOWN, "--all"], "not both"),
    ],
)
def test_an_unclear_choice_changes_nothing(letters, verb, arguments, complaint):
    with pytest.raises(CommandError, match=complaint):
        delayq(verb, *arguments)
    assert not revived_or_gone(letters)


@EACH_VERB
def test_one_id_that_is_no_dead_letter_stops_the_whole_command(letters, verb):
    with pytest.raises(CommandError, match="its state is ready"):
        delayq(verb, letters["explode"].id, echo.enqueue().id)
    assert not revived_or_gone(letters)


@EACH_VERB
def test_a_dry_run_lists_and_changes_nothing(letters, verb):
    text = delayq(verb, "--all", "--dry-run")

    assert all(job.id in text for job in letters.values())
    assert not revived_or_gone(letters)


def test_replay_counts_those_refused_for_a_taken_key_also_in_a_transaction(letters):
    refused = dead_letter(cancel_unpaid.using(key=1), 1)
    cancel_unpaid.using(key=1).enqueue(1)

    with transaction.atomic():
        text = delayq("replay", all=True)

    assert "Replayed 3 dead letters.\nRefused 1 dead letter whose key" in text
    with pytest.raises(CommandError, match="Refused 1 dead letter"):
        delayq("replay", refused.id)


def test_a_malformed_entry_is_shown_and_discarded_but_never_replayed(redis_server):
    job = echo.enqueue()
    redis_server.client.hset(get_server().key("default", "jobs"), job.id.split(".")[1], b"\xff")
    HandWorker().claim()

    assert r"\xff" in delayq("show", job.id)
    assert "Left 1 malformed dead letter" in delayq("replay", "--all")
    assert "Discarded 1 dead letter." in delayq("discard", task="<malformed>")


def test_prune_deletes_only_records_past_their_retention():
    old, recent = cancel_unpaid.enqueue(1), cancel_unpaid.enqueue(2)
    old.cancel()
    recent.cancel()
    store_events("orders")
    JobRecord.objects.filter(pk=old.id).update(finished_at=timezone.now() - timedelta(days=8))

    assert delayq("prune") == "Pruned 1 record.\n"
    assert JobRecord.objects.get().pk == recent.id


def test_with_redis_down_errors_name_the_fix_and_show_prints_the_record(own_redis):
    server = own_redis()
    job = dead_letter(explode)
    store_events()
    server.stop()
    output = StringIO()

    for arguments in (["stats"], ["replay", "--all"], ["discard", job.id], ["show", job.id]):
        with pytest.raises(CommandError, match="Check that Redis is running"):
            call_command("delayq", *arguments, stdout=output)
    assert "ValueError: boom" in output.getvalue()


@pytest.mark.usefixtures("without_tables")
def test_missing_tables_point_to_migrate_unless_none_are_needed(configure):
    job = dead_letter(explode)

    for arguments in (["prune"], ["show", job.id], ["show", UNKNOWN]):
        with pytest.raises(CommandError, match=r"manage\.py migrate"):
            delayq(*arguments)
    configure(AUDIT="off")
    assert "State dead" in words(delayq("show", job.id))


@pytest.mark.parametrize("position", [0, 2], ids=["before", "after"])
def test_django_s_options_work_on_either_side_of_the_subcommand(letters, manage, position):
    arguments = ["replay", "--all"]
    arguments[position:position] = ["-v0", "--settings", "tests.project.settings", "--no-color"]

    process = manage("delayq", *arguments, environment={"DJANGO_SETTINGS_MODULE": "absent"})

    assert (process.wait(), process.output) == (0, "")
    assert get_queue().stats().ready == 2


def test_an_error_on_the_command_line_has_no_traceback(manage):
    process = manage("delayq", "discard")

    assert process.wait() == 1
    assert process.output.startswith("CommandError: Say which dead letters to discard")


def test_pause_and_resume_show_in_the_stats():
    assert "Paused the queue mail" in delayq("pause", "mail")
    assert "mail (paused) 0" in words(delayq("stats"))
    assert json.loads(delayq("stats", "--json"))["mail"]["paused"] is True

    assert "Resumed the queue mail" in delayq("resume", "mail")
    assert "paused" not in delayq("stats")


@pytest.mark.parametrize("verb", ["pause", "resume"])
def test_a_mistyped_queue_is_not_paused_or_resumed_in_silence(verb):
    with pytest.raises(CommandError, match="Did you mean 'mail'"):
        delayq(verb, "mial")


def test_show_names_the_prerequisites_that_a_job_still_waits_for():
    met, *unmet = echo.enqueue_many([()] * 13)
    dependent = echo.using(after=[met, *unmet]).enqueue()
    (worker := HandWorker()).succeed(*worker.claim())
    do_chores()

    shown = ", ".join(f"{job.id} (ready)" for job in unmet[:3])
    output = words(delayq("show", dependent.id))
    assert f"{shown} and at least 9 more" in output
    assert f"Waits for {', '.join(job.id for job in unmet[:10])} and 2 more" in output


def test_show_masks_a_secret_in_the_middle_of_a_long_payload_and_result():
    value = ["a" * 40_000, {"password": "hush"}, "z" * 40_000]
    job, worker = echo.enqueue(value), HandWorker()
    worker.succeed(*worker.claim(), value)
    store_events()

    assert "hush" not in delayq("show", job.id)
    # Only Redis's result has it, since the job has finished.
    assert delayq("show", job.id, "--reveal").count("hush") == 1
