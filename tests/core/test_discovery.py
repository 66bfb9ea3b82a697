import compileall
import importlib
import shutil
import sys

import pytest

from django_delayq import ConfigurationError, InvalidOption
from django_delayq.core import discovery, registry

pytestmark = pytest.mark.usefixtures("scratch_registry")

TASK = "from django_delayq import delayed_task\n@delayed_task\ndef work(): ...\n"
OWN_DECORATOR = "import django_delayq\ndef job(f): return django_delayq.delayed_task(f)\n"
LAZY = "def view():\n    from . import lazy\n"
UNWANTED = "raise BaseException('It was imported.')\n"
SCRIPT = f"from django_delayq import get_queue\n{UNWANTED}"


@pytest.fixture
def start(package, settings, monkeypatch):
    """Writes files into the app `bakery`, and starts Django with it."""
    monkeypatch.setattr(discovery, "skipped", {})
    monkeypatch.setattr(discovery, "_imported_on_demand", [])

    def start(files):
        for name, source in files.items():
            (package / name).parent.mkdir(parents=True, exist_ok=True)
            (package / name).write_text(source)
        importlib.invalidate_caches()
        settings.INSTALLED_APPS = ["django_delayq", "bakery"]

    settings.MIDDLEWARE, settings.ROOT_URLCONF = [], None
    return start


def found():
    names = (declaration.options.name for declaration in registry.declarations())
    return [name.removeprefix("bakery.") for name in names if name.startswith("bakery.")]


def test_an_apps_tasks_module_is_found(start):
    start({"tasks.py": TASK})

    assert found() == ["tasks.work"]


def test_a_tasks_package_is_searched_at_any_depth_but_not_its_tests_or_other_code(start):
    never = ("tests/cases", "tests", "test_mail", "mail_test", "conftest", "__main__", "old.copy")
    start(
        {
            "tasks/__init__.py": "",
            "tasks/mail.py": TASK,
            "tasks/contest.py": TASK,
            "tasks/orders/__init__.py": TASK,
            "tasks/orders/no_init/refunds.py": TASK,
            "tasks/script.py": SCRIPT,
            **{f"tasks/{name}.py": TASK + UNWANTED for name in never},
        }
    )

    assert found() == [
        "tasks.contest.work",
        "tasks.mail.work",
        "tasks.orders.no_init.refunds.work",
        "tasks.orders.work",
    ]


@pytest.mark.parametrize(
    "use",
    [
        "from ..queue import job\n@job",
        "from bakery import queue as q\n@q.job",
        "import bakery.queue\n@bakery.queue.job",
        "from . import job\n@job",
    ],
)
def test_a_projects_own_decorator_is_recognized(start, use):
    start(
        {
            "queue.py": OWN_DECORATOR,
            "tasks/__init__.py": "from ..queue import job",
            "tasks/mail.py": f"{use}\ndef work(): ...",
        }
    )

    assert found() == ["tasks.mail.work"]


def test_modules_and_packages_in_imports_are_found(start, configure):
    configure(IMPORTS=["bakery.missing", "bakery.jobs", "bakery.services"])

    start({"jobs.py": TASK, "services/__init__.py": "", "services/pay.py": TASK})

    assert found() == ["jobs.work", "services.pay.work"]


@pytest.mark.parametrize("file", ["__init__.py", "jobs.py"])
def test_a_module_in_imports_that_fails_is_not_passed_over(package, file):
    (package / "jobs.py").touch()
    (package / file).write_text("import bake")

    with pytest.raises(ModuleNotFoundError, match="'bake'"):
        discovery.import_task_modules(["bakery.jobs"])


@pytest.mark.parametrize(
    "files",
    [
        {"tasks.py": "from absent_queue import shared_task\n@shared_task\ndef work(): ..."},
        {"tasks.py": "from json import removed_long_ago"},
        {"tasks.py": "from django.conf import settings\nsettings.RQ_QUEUES"},
        {"tasks.py": "print 'Python 2'"},
        {"tasks.py": "raise SystemExit('Install the extra.')"},
        {"tasks/__init__.py": "from . import mail", "tasks/mail.py": "import absent_queue"},
    ],
)
def test_another_queues_module_cannot_stop_the_site(start, configure, files):
    configure(IMPORTS=["bakery.jobs"])

    start({**files, "jobs.py": TASK})

    assert found() == ["jobs.work"]
    assert list(discovery.skipped) == ["bakery.tasks"]


@pytest.mark.parametrize(
    ("files", "error"),
    [
        ({"tasks.py": f"import absent\n{TASK}"}, ModuleNotFoundError),
        ({"tasks.py": f"{TASK}unfinished("}, SyntaxError),
        ({"tasks.py": TASK.replace("task\ndef", "task(delay='x')\ndef")}, InvalidOption),
        ({"tasks.py": "from .jobs import *", "jobs.py": f"{TASK}("}, SyntaxError),
        ({"tasks.py": "import absent\nfrom . import jobs", "jobs.py": TASK}, ModuleNotFoundError),
        ({"queue.py": OWN_DECORATOR, "tasks.py": "from .queue import job\n@job\ndef"}, SyntaxError),
        ({"tasks/__init__.py": "import absent", "tasks/mail.py": TASK}, ModuleNotFoundError),
        ({"tasks/__init__.py": "", "tasks/mail.py": f"{TASK}1 / 0"}, ZeroDivisionError),
        (
            {
                "queue.py": OWN_DECORATOR,
                "tasks.py": "from .queue import job\nimport absent\n@job\ndef work(): ...",
            },
            ModuleNotFoundError,
        ),
    ],
)
def test_a_broken_module_that_declares_our_tasks_stops_the_site(start, package, files, error):
    start({})
    for name, source in files.items():
        (package / name).parent.mkdir(exist_ok=True)
        (package / name).write_text(source)
    importlib.invalidate_caches()

    with pytest.raises(error):
        discovery.import_task_modules([])


def test_the_site_starts_without_its_urlconf_or_middleware(start, settings):
    settings.MIDDLEWARE, settings.ROOT_URLCONF = ["bakery.middleware.Guard"], "bakery.urls"

    start({"urls.py": "from . import views", "views.py": TASK, "middleware.py": TASK})

    assert found() == []
    discovery.import_all()
    assert found() == ["middleware.work", "views.work"]
    assert discovery.task_modules()[-2:] == ["bakery.middleware", "bakery.views"]


@pytest.mark.parametrize(
    "files",
    [
        {"models.py": LAZY},
        {"models.py": "class Cake:\n  async def bake(self):\n    if 1:\n      import bakery.lazy"},
        {"models.py": "def bake():\n  from .helper import f", "helper.py": "from .lazy import *"},
        {"models.py": "def bake(): return import_string('bakery.lazy.work')"},
        {"management/commands/bake.py": "from bakery.lazy import work"},
        {"templatetags/cakes.py": LAZY.replace(".", "..")},
        {"context.py": LAZY},
        {
            "models.py": "def route(request): request.urlconf = 'bakery.tenant_urls'",
            "tenant_urls.py": "urlpatterns = [path('', include('bakery.lazy'))]",
        },
    ],
)
def test_a_worker_finds_the_tasks_that_the_site_imports_on_demand(start, settings, files):
    settings.CAKES = [{"processors": ["bakery.context.view"]}]
    start({**files, "lazy.py": TASK})
    assert found() == []

    discovery.import_all()

    assert found() == ["lazy.work"]
    assert not {"bakery.helper", "bakery.context"} & sys.modules.keys()


def test_a_worker_finds_tasks_in_the_projects_modules_outside_its_apps(start, request):
    request.addfinalizer(lambda: sys.modules.pop("billing", None))
    start({"models.py": "def pay():\n    import billing", "../billing.py": TASK})

    discovery.import_all()

    assert registry.find("billing.work")


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"management/commands/purge.py": SCRIPT},
        {"models.py": "if False:\n    from . import lazy"},
        {"models.py": "def ready(self):\n    if False:\n        from . import lazy"},
        {"models.py": "def check():\n    from . import tests", "tests.py": "from . import lazy"},
    ],
)
def test_a_worker_leaves_alone_the_tasks_that_the_site_does_not_use(start, files):
    start({**files, "lazy.py": TASK})

    discovery.import_all()

    assert found() == []


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("import absent", "ModuleNotFoundError: No module named 'absent'"),
        ("raise SystemExit('usage: bake')", "SystemExit: usage: bake"),
        ("import django_delayq as d; raise d.BrokerUnavailable('down')", "BrokerUnavailable: down"),
    ],
)
def test_a_worker_starts_without_a_module_that_the_site_may_never_import(start, line, error):
    start({"models.py": LAZY, "lazy.py": f"{line}\n{TASK}"})

    discovery.import_all()

    assert discovery.skipped == {"bakery.lazy": error}


def test_a_workers_processes_import_the_module_that_made_a_task_of_anothers_function(start):
    lazy = "from django_delayq import delayed_task\nfrom .plain import work\ndelayed_task(work)"
    start({"models.py": LAZY, "lazy.py": lazy, "plain.py": "def work(): ..."})

    discovery.import_all()

    assert "bakery.lazy" in discovery.task_modules()


@pytest.mark.parametrize("form", ["bytecode", "zip"])
def test_a_tasks_package_is_searched_without_its_source_files(start, package, monkeypatch, form):
    (package / "tasks").mkdir()
    for name, source in {"__init__": "", "mail": TASK, "script": SCRIPT}.items():
        (package / f"tasks/{name}.py").write_text(source)
    if form == "zip":
        archive = shutil.make_archive(str(package), "zip", package.parent, package.name)
        monkeypatch.syspath_prepend(archive)
    else:
        compileall.compile_dir(package, legacy=True, quiet=1)
    for source in list(package.rglob("*.py")):
        source.unlink()

    start({})

    assert found() == ["tasks.mail.work"]
    assert "bakery.tasks.mail" in discovery.task_modules()


@pytest.fixture
def second_path(package, monkeypatch):
    """Makes the modules of `bakery` importable from `src.bakery` too."""
    (package.parent / "src").symlink_to(package.parent)
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "src"]:
        del sys.modules[name]


@pytest.mark.usefixtures("second_path")
@pytest.mark.parametrize("options", ["", "(name='work')", "(every=60)"])
def test_one_file_cannot_be_imported_by_two_names(start, options):
    start({"tasks.py": TASK.replace("task\ndef", f"task{options}\ndef")})

    with pytest.raises(ConfigurationError, match=r"both bakery\.tasks and src\.bakery\.tasks"):
        importlib.import_module("src.bakery.tasks")
    assert registry.find("src.bakery.tasks.work") is None


@pytest.mark.usefixtures("second_path")
def test_a_second_name_inside_a_function_stops_a_worker(start):
    start({"tasks.py": TASK, "models.py": "def bake():\n    from src.bakery.tasks import work"})

    with pytest.raises(ConfigurationError, match="by one name"):
        discovery.import_all()
