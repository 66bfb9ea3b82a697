"""A worker's processes load a project as its command did, however that was started."""

import os
import subprocess
import sys

import pytest
from django.conf import settings
from django.db import connections

from django_delayq import delayed_task
from tests.support.waiting import wait_for
from tests.support.workers import ROOT

pytestmark = pytest.mark.usefixtures("scratch_registry")

TASK = """
from django.conf import settings
from django_delayq import delayed_task

@delayed_task(name="{0}", queue="{0}")
def flavour():
    return settings.FLAVOUR
"""
# Like django-configurations, the settings cannot be loaded until an importer is installed.
SETTINGS = """
import builtins
FLAVOUR = builtins.flavour
INSTALLED_APPS = ["django_delayq", "bakery"]
ROOT_URLCONF = "bakery.urls"
"""
MAIN = """
import builtins, os, sys

def main():
    builtins.flavour = sys.argv.pop(1)
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "bakery.settings")
    from django.core.management import execute_from_command_line
    execute_from_command_line(sys.argv)
"""
GUARDED = f"{MAIN}\nif __name__ == '__main__':\n    main()\n"
CALLER = """
import builtins, os, sys
import django
from django.conf import settings
from django.core.management import call_command

if __name__ == "__main__":
    print("The program began.", flush=True)
    builtins.flavour = sys.argv[1]
    {}
    django.setup()
    import bakery.unreferenced
    call_command(*sys.argv[2:])
"""
CONFIGURE = (
    "import bakery.settings as module; "
    "settings.configure(**{name: value for name, value in vars(module).items() if name.isupper()})"
)


@pytest.fixture
def start(package):
    """Starts Python with the arguments, in a project that uses this test's Redis and database."""
    shared = {"default": connections["default"].settings_dict}
    (package / "settings.py").write_text(
        f"{SETTINGS}DELAYQ = {{'URL': {settings.DELAYQ['URL']!r}}}\n"
        f"from pathlib import PosixPath\nDATABASES = {shared!r}\n"
    )
    (package / "urls.py").write_text("from . import views\nurlpatterns = []\n")
    (package / "views.py").write_text(
        f"{TASK.format('viewed')}\ndef view():\n    from . import lazy"
    )
    (package / "lazy.py").write_text(TASK.format("lazy"))
    (package / "unreferenced.py").write_text(TASK.format("unreferenced"))
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    environment.pop("DJANGO_SETTINGS_MODULE", None)
    log, processes = package.parent / "log", []

    def start(*arguments):
        with log.open("w") as file:
            process = subprocess.Popen(
                [sys.executable, *arguments],
                cwd=package.parent,
                env=environment,
                stdout=file,
                stderr=file,
            )
        process.output = log.read_text
        processes.append(process)
        return process

    yield start
    for process in processes:
        process.kill()
        process.wait()
        print(process.output())


def enqueue(name):
    return delayed_task(name=name, queue=name)(lambda: None).enqueue()


@pytest.mark.parametrize(
    ("file", "source", "command"),
    [
        ("manage.py", GUARDED, ["manage.py"]),
        ("bakery/__main__.py", f"{MAIN}\nmain()", ["-m", "bakery"]),
        ("bake", f"{MAIN}\nsys.exit(main())", ["-u", "bake"]),
    ],
    ids=["manage.py", "python -m", "a script with no main block"],
)
def test_processes_start_as_the_command_did_and_run_all_that_the_banner_lists(
    start, package, file, source, command
):
    (package.parent / file).write_text(source)
    jobs = [enqueue("viewed"), enqueue("lazy")]

    worker = start(*command, "rye", "runqueue", "--burst", "--skip-checks")

    assert worker.wait(120) == 0
    assert [job.result(0) for job in jobs] == ["rye", "rye"]
    assert "default, lazy, viewed\n" in worker.output()
    assert "unreferenced" not in worker.output()


def test_django_admins_own_options_reach_the_processes(start, package):
    (folder := package.parent / "config").mkdir()
    (folder / "spelt.py").write_text(
        "import builtins\nbuiltins.flavour = 'spelt'\nfrom bakery.settings import *"
    )
    job = enqueue("viewed")

    worker = start("-m", "django", "runqueue", "--burst", "--settings=spelt", "--pythonpath=config")

    assert worker.wait(120) == 0
    assert job.result(0) == "spelt"


@pytest.mark.parametrize(
    "preparation",
    ["os.environ['DJANGO_SETTINGS_MODULE'] = 'bakery.settings'", CONFIGURE],
    ids=["an importer", "settings.configure()"],
)
def test_a_program_that_calls_the_command_runs_once_and_shares_its_settings_and_tasks(
    start, package, preparation
):
    (package.parent / "work.py").write_text(CALLER.format(preparation))
    jobs = [enqueue("viewed"), enqueue("unreferenced")]

    worker = start("work.py", "rye", "runqueue", "--burst")

    assert worker.wait(120) == 0
    assert [job.result(0) for job in jobs] == ["rye", "rye"]
    assert worker.output().count("The program began.") == 1


def test_a_reload_starts_as_the_command_did(start, package):
    (package.parent / "manage.py").write_text(GUARDED)
    worker = start("manage.py", "rye", "runqueue", "--reload")
    assert enqueue("lazy").result(60) == "rye"

    (package / "views.py").write_text(TASK.format("added"))

    wait_for(lambda: "added" in worker.output(), 60)
    assert enqueue("added").result(60) == "rye"


def test_a_worker_says_which_module_it_went_without(start, package):
    (package.parent / "manage.py").write_text(GUARDED)
    (package / "tasks.py").write_text("import absent_queue")
    (package / "lazy.py").write_text(f"{TASK.format('unfinished')}raise SystemExit(2)")

    worker = start("manage.py", "rye", "runqueue", "--burst")

    assert worker.wait(120) == 0
    assert worker.output().count("bakery.tasks cannot be imported") == 1
    assert "No module named 'absent_queue'" in worker.output()
    assert "tasks    viewed\n" in worker.output()


@pytest.mark.parametrize(
    "last_line",
    ["execute_from_command_line(sys.argv)", "call_command(*sys.argv[1:])"],
)
def test_a_project_in_one_file_runs_its_own_tasks(start, package, last_line):
    (package.parent / "app.py").write_text(
        "import builtins, django, os, sys\n"
        "from django.core.management import call_command, execute_from_command_line\n"
        "from django_delayq import delayed_task\n"
        "builtins.flavour = os.environ['DJANGO_SETTINGS_MODULE'] = 'bakery.settings'\n"
        "@delayed_task\n"
        "def bake(): return 'baked'\n"
        f"if __name__ == '__main__':\n    django.setup()\n    {last_line}"
    )
    job = delayed_task(name="__main__.bake")(lambda: None).enqueue()

    assert start("app.py", "runqueue", "--burst").wait(120) == 0
    assert job.result(0) == "baked"
