"""What `manage.py delayq` does for someone who watches it: redrawing, progress bars and Ctrl-C."""

import json
import os
import pty
import signal
import subprocess
from contextlib import suppress
from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from django_delayq import get_queue
from django_delayq.db.audit import retention
from django_delayq.engine import dead_letters
from django_delayq.models import JobRecord
from tests.management.test_delayq_command import delayq
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, store_events
from tests.support.waiting import wait_for

pytestmark = [
    pytest.mark.django_db(transaction=True),
    pytest.mark.usefixtures("redis_server"),
]


class Terminal:
    def __init__(self):
        self._reader, writer = pty.openpty()
        os.set_blocking(self._reader, False)
        self.file = os.fdopen(writer, "w")
        self._received = b""

    @property
    def text(self):
        with suppress(BlockingIOError):
            while True:
                self._received += os.read(self._reader, 4096)
        return self._received.decode()

    def run(self, *arguments):
        """Everything that the command writes, as it arrives."""
        call_command("delayq", *arguments, stdout=self.file, stderr=self.file)
        print("END", end="", file=self.file, flush=True)
        wait_for(lambda: self.text.endswith("END"))
        return self.text.removesuffix("END")

    def close(self):
        self.file.close()
        os.close(self._reader)


@pytest.fixture
def terminal():
    terminal = Terminal()
    yield terminal
    terminal.close()


def left_on_screen(text):
    def line(strokes):
        shown = ""
        for stroke in strokes.split("\r"):
            shown = stroke + shown[len(stroke) :]
        return shown.rstrip()

    return "\n".join(map(line, text.split("\n")))


def make_dead_letters(count):
    echo.enqueue_many([()] * count)
    worker = HandWorker()
    while jobs := worker.claim(50):
        for job in jobs:
            worker.bury(job)


def make_old_records(count):
    long_ago = timezone.now() - timedelta(days=8)
    times = dict.fromkeys(["enqueued_at", "due_at", "finished_at"], long_ago)
    JobRecord.objects.bulk_create(
        JobRecord(pk=f"default.{n:020}", state="succeeded", version=1, **times)
        for n in range(count)
    )


def interrupt(process):
    process.popen.send_signal(signal.SIGINT)
    return process.wait()


def test_watch_prints_a_json_line_a_round_and_outlasts_an_outage(manage, own_redis):
    server = own_redis()
    process = manage("delayq", "stats", "--watch", "0.1", "--json")
    process.wait_for_output('"queues"')
    server.stop()
    process.wait_for_output("cannot be reached")
    server.start()
    echo.enqueue()
    process.wait_for_output('"ready": 1')

    assert interrupt(process) == 0
    rounds = [json.loads(line) for line in process.output.splitlines()]
    assert {tuple(each) for each in rounds} == {("time", "queues"), ("time", "error")}
    assert rounds[-1]["queues"]["default"]["ready"] == 1


def test_watch_redraws_on_a_terminal_and_says_when_redis_is_away(manage, own_redis, terminal):
    server = own_redis()
    height = len(delayq("stats").splitlines()) + 1
    arguments = ("delayq", "stats", "--watch", "0.1")
    process = manage(*arguments, output=terminal.file, environment={"TERM": "xterm"})

    wait_for(lambda: terminal.text.count("scheduled") > 1, 30)
    lines_drawn = terminal.text.partition("\x1b")[0].count("\n")
    assert f"\x1b[{lines_drawn}A\x1b[J" in terminal.text
    assert 2 < lines_drawn <= height
    server.stop()
    wait_for(lambda: "Redis at" in terminal.text)

    assert interrupt(process) == 0
    assert "Traceback" not in terminal.text


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_output_whose_reader_has_gone_ends_without_a_traceback(manage, unbuffered):
    environment = {"PYTHONUNBUFFERED": unbuffered}
    process = manage("delayq", "stats", output=subprocess.PIPE, environment=environment)

    process.popen.stdout.close()

    with process.popen.stderr as errors:
        assert (process.wait(), errors.read()) == (1, b"")


def test_watch_appends_to_a_pipe_and_ends_with_its_reader(manage):
    process = manage("delayq", "stats", "--watch", "0.1", output=subprocess.PIPE)

    with process.popen.stdout as pipe:
        text = pipe.read(2000)

    with process.popen.stderr as errors:
        assert (process.wait(), errors.read()) == (0, b"")
    assert text.count(b"scheduled") > 1
    assert b"\x1b" not in text


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "inf"])
def test_watch_refuses_a_senseless_interval(seconds):
    with pytest.raises(CommandError, match="--watch must be from"):
        delayq("stats", f"--watch={seconds}")


@pytest.mark.parametrize(
    ("arguments", "bar"),
    [
        (["replay", "--all"], "Replaying [################--------]  66%  100 of 150"),
        (["discard", "--queue", "default"], "Discarding [################--------]  66%"),
        (["discard", "--error", "boom"], "Discarding: 100"),
    ],
)
def test_dead_letters_get_a_bar_that_leaves_no_trace(terminal, arguments, bar):
    make_dead_letters(150)

    text = terminal.run(*arguments)

    assert bar in text
    assert left_on_screen(text) == f"{arguments[0].title()}ed 150 dead letters.\n"


def test_prune_gets_a_bar(terminal):
    make_old_records(600)

    text = terminal.run("prune")

    assert "83%  500 of 600" in text
    assert left_on_screen(text) == "Pruned 600 records.\n"


def test_restore_gets_a_bar_in_place_of_its_lines(terminal, redis_server):
    echo.enqueue_many([()] * 150)
    store_events()
    redis_server.client.flushall()

    text = terminal.run("restore")

    assert "Restoring default [################--------]  66%  100 of 150" in text
    assert left_on_screen(text) == "default: restored 150 unfinished jobs.\n"


def test_there_is_no_bar_at_v0_or_without_a_terminal(terminal):
    make_dead_letters(1)
    assert terminal.run("discard", "--all", "-v0") == ""

    make_dead_letters(1)
    assert delayq("discard", "--all") == "Discarded 1 dead letter.\n"


def press_ctrl_c_after(patch, owner, name, is_the_moment, times=1):
    method = getattr(owner, name)

    def disturbed(*args, **kwargs):
        result = method(*args, **kwargs)
        for _ in range(times if is_the_moment(*args) else 0):
            signal.raise_signal(signal.SIGINT)
        return result

    patch.setattr(owner, name, disturbed)


@pytest.mark.parametrize("verb", ["replay", "discard"])
def test_ctrl_c_counts_the_batch_in_hand_and_a_second_run_continues(monkeypatch, verb):
    make_dead_letters(150)

    with monkeypatch.context() as patch:
        press_ctrl_c_after(patch, dead_letters, "submit", lambda *_: True)
        with pytest.raises(CommandError, match=r"ed 100 dead letters\. To continue") as caught:
            delayq(verb, "--all")

    assert (caught.value.returncode, get_queue().stats().dead) == (130, 50)
    assert "ed 50 dead letters." in delayq(verb, "--all")
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_second_ctrl_c_does_not_wait_for_the_batch(monkeypatch):
    make_dead_letters(1)
    press_ctrl_c_after(monkeypatch, dead_letters, "submit", lambda *_: True, 2)

    with pytest.raises(CommandError, match=r"Interrupted\. Discarded 0"):
        delayq("discard", "--all")


def test_ctrl_c_during_prune_says_how_far_it_got(monkeypatch):
    make_old_records(600)

    with monkeypatch.context() as patch:
        press_ctrl_c_after(patch, retention, "_delete", lambda job_ids: True)
        with pytest.raises(CommandError, match=r"Pruned 500 records\. To continue"):
            delayq("prune")

    assert delayq("prune") == "Pruned 100 records.\n"
