"""The files through which a supervisor speaks to `delayq health`."""

import os
from contextlib import closing

import pytest
from django.core.management import CommandError

from django_delayq.broker import get_server
from django_delayq.management.health import health
from django_delayq.worker.runtime.config import WorkerConfig
from django_delayq.worker.supervisor.status_file import VARIABLE, StatusFile

PLAN = WorkerConfig(("default",), 1, 1, 1, grace=1, burst=False, verbosity=1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, os.fspath(tmp_path))
    return tmp_path / f"delayq-{os.geteuid()}"


@pytest.fixture
def status():
    with closing(StatusFile(PLAN, get_server())) as status:
        yield status


def test_the_folder_is_private_and_a_start_clears_the_files_of_the_dead(folder, status):
    status.back_in()
    status.close()
    (folder / "killed.status").write_text("{}")

    status.back_in()

    assert folder.stat().st_mode & 0o777 == 0o700
    assert [file.stem != "killed" for file in folder.iterdir()] == [True]


@pytest.mark.parametrize("flaw", ["symlink", "open to all", "another user's"])
def test_a_folder_that_others_could_write_to_is_left_alone(folder, status, monkeypatch, flaw):
    if flaw == "symlink":
        folder.with_name("elsewhere").mkdir(0o700)
        folder.symlink_to("elsewhere")
    elif flaw == "open to all":
        folder.mkdir()
        folder.chmod(0o777)
    else:
        user = os.geteuid() + 1
        monkeypatch.setattr(os, "geteuid", lambda: user)
        (folder := folder.with_name(f"delayq-{user}")).mkdir(0o700)
    (folder / "theirs.status").touch()

    status.back_in()

    with pytest.raises(CommandError, match="no directory that only this user can write to"):
        health(None)
    assert [file.name for file in folder.iterdir()] == ["theirs.status"]


def test_a_held_file_that_makes_no_sense_fails_the_probe(folder, status):
    status.back_in()
    [file] = folder.iterdir()
    file.write_text("[]")

    with pytest.raises(CommandError, match="is no status file"):
        health(None)
