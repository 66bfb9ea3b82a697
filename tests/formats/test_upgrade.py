"""A rolling deploy from the first release, which runs here as git's history has it."""

import os
import subprocess
from collections import Counter
from multiprocessing.connection import Listener
from pathlib import Path

import pytest
from django.db import connections

from tests.db.helpers import with_databases
from tests.support.waiting import wait_for
from tests.support.workers import ROOT

FIRST_RELEASE = "f911d27"
PROJECT = "tests.formats.deployment"
TEXT = 'Zoë 🎉 "\\'
LATER = {"delay": 3600}


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """The folder that has its package."""
    folder = tmp_path_factory.mktemp("first-release")
    command = ["git", "archive", FIRST_RELEASE, "django_delayq"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    assert not archive.returncode, f"This test needs a clone with its history. {archive.stderr}"
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder


@pytest.fixture
def empty_database(each_database, tmp_path):
    """An entry for DATABASES."""
    database = connections[each_database]
    if database.vendor == "sqlite":
        yield database.settings_dict | {"NAME": tmp_path / "db.sqlite3"}
        return
    name = f"{database.settings_dict['NAME']}_upgraded"
    with database.cursor() as cursor:
        cursor.execute(f"CREATE DATABASE {name}")
        yield database.settings_dict | {"NAME": name}
        cursor.execute(f"DROP DATABASE {name}" + " (FORCE)" * (database.vendor == "postgresql"))


class Release:
    """Runs the project on the package in `folder`. A method of its Site is one of this too."""

    def __init__(self, folder, manage, database):
        self.folder = folder
        self._manage = manage
        self._database = database

    def start(self, *arguments, **environment):
        path = os.pathsep.join(map(str, [self.folder, ROOT]))
        return self._manage(
            *arguments,
            environment={"PYTHONPATH": path, "PYTHONSAFEPATH": "1", **environment},
            DATABASES={"default": self._database},
            INSTALLED_APPS=["django_delayq"],
            ROOT_URLCONF=PROJECT,
        )

    def run(self, *arguments):
        process = self.start(*arguments)
        assert process.wait() == 0, process.output

    def open_site(self):
        with Listener(family="AF_UNIX") as listener:
            code = f"from {PROJECT} import serve; serve()"
            self.start("shell", "--no-imports", "-c", code, SITE_ADDRESS=listener.address)
            listener._listener._socket.settimeout(60)
            self._site = listener.accept()
        assert self.package() == str(self.folder / "django_delayq" / "__init__.py")

    def __getattr__(self, name):
        def ask(*args, **kwargs):
            self._site.send((name, args, kwargs))
            if isinstance(answer := self._site.recv(), Exception):
                raise answer
            return answer

        return ask


@pytest.fixture
def releases(first_release, manage, tmp_path):
    """The first release and this one, on one empty SQLite database."""
    database = connections["default"].settings_dict | {"NAME": tmp_path / "db.sqlite3"}
    return [Release(folder, manage, database) for folder in (first_release, ROOT)]


class Shop:
    """Uses both sites, and keeps the state that each job must reach."""

    def __init__(self, old, new):
        self._pairs = {"old": (old, new), "new": (new, old)}
        self._reader = old
        self._timers = []
        self.states = {}
        self.labels = []  # of the jobs that must have run

    def expect_run(self, job_id, label):
        self.states[job_id] = "succeeded"
        self.labels.append(label)

    def enqueue(self, stage, sites=("old", "new")):
        for name in sites:
            (site, other), label = self._pairs[name], f"{stage}, {name} site, {TEXT}"
            for job_id in (
                first := site.enqueue(label),
                site.enqueue(label, key=f"{label} at once"),
                site.enqueue(label, task="charge", group=TEXT),
                site.enqueue(label, after=first),
                site.enqueue_and_die(label),
            ):
                self.expect_run(job_id, label)
            keyed, unkeyed = site.enqueue(label, key=label, **LATER), site.enqueue(label, **LATER)
            self.states |= {keyed: "scheduled", unkeyed: "scheduled"}
            self._timers.append((other, label, keyed, unkeyed))

    def change_timers(self):
        """Each site cancels one of the other's timers, and makes one due."""
        while self._timers:
            site, label, keyed, unkeyed = self._timers.pop()
            site.cancel(label)
            assert site.reschedule(unkeyed) in ("applied", "pending")
            self.states[keyed] = "cancelled"
            self.expect_run(unkeyed, label)

    def settle(self):
        def differences():
            found = self._reader.recorded()
            return "outbox rows" if found is None else found.items() ^ self.states.items()

        wait_for(lambda: not differences(), 60, lambda: f"the end of {differences()}")


@with_databases
def test_the_first_release_and_this_one_serve_side_by_side(
    first_release, empty_database, redis_server, configure, manage, journal
):
    configure(IMPORTS=[PROJECT], LEASE=2)
    old, new = (Release(folder, manage, empty_database) for folder in (first_release, ROOT))
    shop = Shop(old, new)

    def flush():
        shop.settle()
        assert new.evicted_keys() == []
        redis_server.client.flushall()

    def last_package():
        return journal.entries("ran")[-1]["package"]

    old.run("migrate")
    old_worker = old.start("runqueue")
    old.open_site()
    shop.enqueue("before the upgrade", sites=["old"])
    shop.states[earlier_letter := old.enqueue("earlier letter", task="third_time_lucky")] = "dead"
    shop.settle()

    new.run("migrate")
    new.open_site()
    shop.change_timers()
    shop.enqueue("old worker")
    shop.states[later := new.enqueue_with_later_field("later field", TEXT)] = "dead"
    shop.states[with_path := new.enqueue("new type", password=Path(TEXT))] = "dead"
    flush()
    old.run("delayq", "restore")
    shop.change_timers()
    assert old.replay() == 2
    shop.expect_run(earlier_letter, "earlier letter")
    shop.expect_run(later, "later field")
    assert new.result(later) == TEXT
    shop.settle()
    assert last_package() == old.package()

    new_worker = new.start("runqueue")
    wait_for(lambda: redis_server.client.zcard("delayq:{default}:workers") == 2, 60)
    shop.enqueue("both workers")
    flush()
    wait_for(lambda: old.count_timers() == new.count_timers() == 4, 60)
    shop.change_timers()
    shop.settle()

    assert old_worker.stop() == 0
    assert new.replay("'path' is not registered") == 1
    assert new.result(with_path) == ["new type", Path(TEXT)]
    shop.expect_run(with_path, "new type")
    shop.enqueue("new worker")
    shop.expect_run(with_secret := old.enqueue("secret", password="hunter2-hunter2"), "secret")
    flush()
    shop.change_timers()
    shop.settle()
    assert last_package() == new.package()
    with pytest.raises(RuntimeError, match="SerializationError"):
        old.result(with_secret)

    assert new_worker.stop() == 0
    assert Counter(journal.labels()) == Counter(shop.labels)
    for worker in (old_worker, new_worker):
        assert "Traceback" not in worker.output
        assert "unreadable" not in worker.output
        assert "lost keys" not in worker.output
