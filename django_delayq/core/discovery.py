"""Imports the modules that declare tasks.

Every process imports the apps' `tasks` and DELAYQ["IMPORTS"] as Django starts. A process that must
know every task, such as a worker, then imports the others that the site's code leads to. No name
that comes from Redis is ever imported.
"""

import functools
import importlib
import importlib.util
import re
import site
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterable, Iterator
from typing import Any, cast

from django.apps import apps
from django.conf import settings

from ..exceptions import ConfigurationError, InvalidOption
from . import registry, sources, wrappers
from .conf import read_config

_TESTS = re.compile(r"(^|\.)(tests?|conftest|tests?_\w*|\w*_tests?)(\.|$)")

# A mistake in a task's declaration stops the process, whichever module it is in.
_DECLARATION_ERRORS = (ConfigurationError, InvalidOption)

# A module that imports one of these may declare tasks. The django.tasks backend adds its framework.
task_packages: set[str] = set()
# The modules that failed to import and were skipped, with their errors. A worker logs them.
skipped: dict[str, str] = {}

_imported_on_demand: list[str] = []
_importing = threading.Lock()
_has_imported_all = False


def import_task_modules(imports: Iterable[str]) -> None:
    """Import each app's `tasks`, `imports`, and those of their submodules that declare tasks."""
    # An entry of `imports` that is no module is left to the checks.
    required = list(filter(module_exists, imports))
    for package in [*(f"{app.name}.tasks" for app in apps.get_app_configs()), *required]:
        if package in required:
            importlib.import_module(package)
        elif package in sys.modules or module_exists(package):
            _import_unless_foreign(package)
        for name in sources.submodules(package):
            is_unwanted = name in sys.modules or _TESTS.search(name.removeprefix(package))
            if not is_unwanted and _declares_tasks(name):
                importlib.import_module(name)
    _check_decorators()


def import_all() -> None:
    """Also import the tasks that the site loads later, or only when it needs them."""
    import_site()
    for name in _lazy_modules():
        if _declares_tasks(name):
            _import_if_possible(name)
            _imported_on_demand.append(name)
    _check_decorators()


def import_all_once() -> None:
    """`import_all` for a web process or a command, which may ask often and from many threads."""
    global _has_imported_all
    with _importing:
        if not _has_imported_all:
            import_all()
            _has_imported_all = True


def import_site(modules: Iterable[str] = ()) -> None:
    """Import the middleware and the URLconf, as the site's first request does, then `modules`."""
    for path in settings.MIDDLEWARE:
        _import_if_possible(path.rpartition(".")[0])
    if isinstance(urlconf := getattr(settings, "ROOT_URLCONF", None), str):
        _import_if_possible(urlconf)
    for name in modules:
        importlib.import_module(name)


def task_modules() -> list[str]:
    """The modules that another process must import to have this one's tasks, except tests."""
    declaring = {found.function.__module__ for found in registry.declarations()}
    # A module may make a task of another's function, and a cycle may import in only one order.
    names = [*_imported_on_demand, *(name for name in list(sys.modules) if name in declaring)]
    return [name for name in dict.fromkeys(names) if name in sys.modules and _is_importable(name)]


def is_test(module: str) -> bool:
    """Whether the module is a test. An app or an entry of IMPORTS may have any name."""
    named = [*(app.name for app in apps.get_app_configs()), *read_config()[0].imports]
    root = max((name for name in named if f"{module}.".startswith(f"{name}.")), key=len, default="")
    return bool(_TESTS.search(module.removeprefix(root)))


def module_exists(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            return False
        raise


def _is_importable(name: str) -> bool:
    return name != "__main__" and not is_test(name) and bool(sources.locations(name))


def _import_unless_foreign(name: str) -> None:
    """Import a `tasks` module. It may be meant for another queue, whose package is absent."""
    try:
        importlib.import_module(name)
    except _DECLARATION_ERRORS:
        raise
    except (Exception, SystemExit) as error:
        if any(map(_declares_tasks, _lost_with(name, error))):
            raise
        _skip(name, error)


def _lost_with(name: str, error: BaseException) -> set[str]:
    """The modules that are not loaded because the import of this one has failed."""
    frames = traceback.walk_tb(error.__traceback__)
    lost = {name, *(frame.f_globals.get("__name__", name) for frame, _ in frames)}
    if source := sources.read(name):
        lost.update(found.name for path in source.imports() for found in sources.along(path))
    return lost - sys.modules.keys()


def _import_if_possible(name: str) -> None:
    """Import a module that the site may be able to do without, or only in other processes."""
    try:
        importlib.import_module(name)
    except _DECLARATION_ERRORS:
        raise
    except (Exception, SystemExit) as error:
        _skip(name, error)


def _skip(name: str, error: BaseException) -> None:
    skipped[name] = f"{type(error).__name__}: {error}"


def _declares_tasks(name: str) -> bool:
    """Whether the module's source uses our decorator, or a project's own that is built on it."""
    source = sources.read(name)
    if source is None:
        return False
    return _uses_our_decorator(source) or any(map(_is_task_decorator, source.decorators()))


def _uses_our_decorator(source: sources.Source) -> bool:
    return source.mentions("delayed_task") or any(map(source.imports_package, task_packages))


def _is_task_decorator(path: str | None) -> bool:
    """Follow a decorator's dotted path through the modules that pass it on, to one that is ours."""
    seen = set()
    while path and path not in seen and (modules := sources.along(path)):
        if modules[0].name == "django" or modules[0].name in sys.stdlib_module_names:
            return False
        seen.add(path)
        source = modules[-1]
        if _uses_our_decorator(source):
            return True
        path = source.origin_of(path.removeprefix(f"{source.name}.").partition(".")[0])
    return False


def _lazy_modules() -> Iterator[str]:
    """The project's modules that are not loaded, but that its code or its settings refer to."""
    in_apps = {app.name.partition(".")[0] for app in apps.get_app_configs()}

    @functools.cache
    def is_ours(top: str) -> bool:
        return top not in ("django", "django_delayq") and (top in in_apps or _is_local(top))

    pending = [*sys.modules, *_loaded_on_demand()]
    seen: set[str] = set()
    while pending:
        path = pending.pop()
        if path in seen or not is_ours(path.partition(".")[0]):
            continue
        seen.add(path)
        if "." in path:
            pending.append(path.rpartition(".")[0])
        if not (source := sources.read(path)) or is_test(path):
            continue
        if path in sys.modules:
            pending += source.lazy_imports()
        else:
            pending += source.imports()
            yield path


def _is_local(top: str) -> bool:
    """Whether a top-level module is the project's, and not Python's or an installed package's."""
    if not top.isidentifier() or top in sys.stdlib_module_names:
        return False
    installed = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return any(not any(map(found.is_relative_to, installed)) for found in sources.locations(top))


def _loaded_on_demand() -> Iterator[str]:
    """The dotted paths that Django and other packages import when they first need them."""
    for app in apps.get_app_configs():
        yield from sources.submodules(f"{app.name}.management.commands")
        yield from sources.submodules(f"{app.name}.templatetags")
    yield from _dotted_paths(project_settings())


def project_settings() -> dict[str, Any]:
    """The settings that the project has set, read without Django's warnings and validation."""
    holder = cast(Any, settings)._wrapped
    names = filter(holder.is_overridden, filter(str.isupper, dir(holder)))
    return {name: getattr(holder, name) for name in names}


def _dotted_paths(value: Any) -> Iterator[str]:
    # Not isinstance(), which would evaluate a lazy object.
    if type(value) is str and re.fullmatch(r"\w+(\.\w+)+", value):
        yield value
    elif type(value) in (list, tuple, dict):
        for item in value.values() if type(value) is dict else value:
            yield from _dotted_paths(item)


def _check_decorators() -> None:
    for declaration in registry.declarations():
        wrappers.refuse_decorator_above(declaration.task, declaration.function)
