"""Loads the project in a new process the way that the supervisor loaded it.

A `manage.py` may do anything before it hands over to Django, such as install a settings importer.
So if `runqueue` came from the command line, the process runs that command line again, and takes
over where `runqueue` would begin. A program that called `runqueue` may not be safe to run twice, so
its processes get a copy of its settings instead.
"""

import os
import pickle
import runpy
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any, NamedTuple

import django
from django.conf import settings
from django.core.signals import setting_changed

from ...core import discovery, key_spaces

_starting = threading.Lock()
_takeover: Callable[[], None] | None = None


class CommandLine(NamedTuple):
    """The script, or `python -m` module, that this process was started with."""

    module: str | None
    path: str
    arguments: list[str]

    @classmethod
    def of_this_process(cls) -> "CommandLine | None":
        """None under `python -c`, or if the program came from standard input."""
        main = sys.modules["__main__"]
        path = getattr(main, "__file__", None) or ""
        module = getattr(getattr(main, "__spec__", None), "name", None)
        if module == "__main__":
            path, module = os.path.dirname(path), None  # a folder or a zip file
        if not module and not os.path.exists(path):
            return None
        # The script may have taken arguments of its own out of sys.argv.
        program = module.removesuffix(".__main__") if module else os.path.basename(path)
        typed = list(map(os.path.basename, sys.orig_argv))
        if program in typed[1:]:
            return cls(module, path, sys.orig_argv[typed.index(program, 1) + 1 :])
        return cls(module, path, sys.argv[1:])

    def run(self) -> None:
        sys.argv[1:] = self.arguments
        if self.module:
            runpy.run_module(self.module, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(self.path, run_name="__main__")


class Project(NamedTuple):
    """What a new process needs to have the supervisor's settings, data and tasks."""

    command_line: CommandLine | None
    pickled_settings: dict[str, bytes]
    # A test run changes these in memory. Without them, the process would use real data.
    database_names: dict[str, Any]
    key_space: str
    task_modules: list[str]

    @classmethod
    def of_this_process(cls, is_command: bool) -> "Project":
        command_line = CommandLine.of_this_process() if is_command else None
        own = {"DELAYQ": getattr(settings, "DELAYQ", {})}
        return cls(
            command_line,
            _pickled(own if command_line else discovery.project_settings()),
            {alias: db["NAME"] for alias, db in settings.DATABASES.items() if "NAME" in db},
            key_spaces.current(),
            discovery.task_modules(),
        )

    def as_on_disk(self) -> "Project":
        """The project as a restart of the worker would find it."""
        copied = {} if self.command_line else self.pickled_settings
        return self._replace(pickled_settings=copied, database_names={}, task_modules=[])

    def start(self, process: BaseProcess) -> None:
        """Start a process that will call `run`."""
        with _starting:
            main = sys.modules["__main__"]
            if self.command_line:
                # multiprocessing would import the script too, and so run its top level twice.
                sys.modules["__main__"] = ModuleType("__main__")
            try:
                process.start()
            finally:
                sys.modules["__main__"] = main

    def run(self, work: Callable[[], None]) -> None:
        """In the new process, load the project and then do `work`."""
        global _takeover
        key_spaces.inherit(self.key_space)
        if self.command_line is None:
            _load_settings()
            self._apply_settings()
            django.setup()
            self._import_tasks_and(work)
            return
        _takeover = partial(self._take_over, work)
        self.command_line.run()
        sys.exit(
            f"{self.command_line.path} ended without reaching runqueue. Each process of a worker "
            "runs it again, with multiprocessing.parent_process() set."
        )

    def _take_over(self, work: Callable[[], None]) -> None:
        # The settings on disk may have changed since the supervisor read them.
        self._apply_settings()
        delayq = getattr(settings, "DELAYQ", {})
        setting_changed.send(type(self), setting="DELAYQ", value=delayq, enter=True)
        self._import_tasks_and(work)

    def _apply_settings(self) -> None:
        for name, pickled in self.pickled_settings.items():
            # If the value cannot be loaded yet, the process keeps its own.
            with suppress(Exception):
                setattr(settings, name, pickle.loads(pickled))
        for alias, name in self.database_names.items():
            if alias in settings.DATABASES:
                settings.DATABASES[alias]["NAME"] = name

    def _import_tasks_and(self, work: Callable[[], None]) -> None:
        discovery.import_site(self.task_modules)
        work()


def take_over() -> None:
    """If this process is running a worker's command line again, do its work, and exit."""
    global _takeover
    if work := _takeover:
        _takeover = None
        work()
        sys.exit()


def _pickled(values: dict[str, Any]) -> dict[str, bytes]:
    pickled = {}
    for name, value in values.items():
        # If the value cannot be copied, as with a lambda, the process keeps its own.
        with suppress(Exception):
            pickled[name] = pickle.dumps(value)
    return pickled


def _load_settings() -> None:
    try:
        settings.INSTALLED_APPS  # noqa: B018
    except Exception:
        # The program has called settings.configure(), or its settings need an importer.
        settings.configure()
