"""Reads modules' source without importing them, to tell which ones may declare tasks."""

import ast
import importlib.util
import inspect
import pkgutil
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_INDENTED_IMPORT = re.compile(rb"^[ \t]+(from \S+ )?import ", re.MULTILINE)
_TOP_IMPORT = re.compile(rb"^(?:from \S+ )?import (?:\([^)]*\)|.*)", re.MULTILINE)
_IMPORTS_BY_NAME = (b"import_string(", b"import_module(", b"urlconf")
_DOTTED_PATH = re.compile(rb"""["']([A-Za-z_]\w*(?:\.\w+)+)["']""")


class Source:
    """The file of one module. A compiled one shows the names that it uses, but no imports."""

    def __init__(self, name: str, text: bytes, is_package: bool) -> None:
        self.name = name
        self._package = name if is_package else name.rpartition(".")[0]
        self._text = text

    def mentions(self, word: str) -> bool:
        return word.encode() in self._text

    def imports_package(self, package: str) -> bool:
        name = package.replace(".", r"(\.| import )")
        pattern = rf"^[ \t]*(from|import) {name}\b"
        return re.search(pattern.encode(), self._text, re.MULTILINE) is not None

    def imports(self) -> Iterator[str]:
        """The dotted paths of all that the module imports, at any time."""
        for _, path in self._imported(self._statements):
            yield path
        yield from self._quoted_paths(*_IMPORTS_BY_NAME, b"include(")

    def lazy_imports(self) -> Iterator[str]:
        """The dotted paths that the module's functions import when they are called."""
        yield from self._quoted_paths(*_IMPORTS_BY_NAME)
        if not _INDENTED_IMPORT.search(self._text):
            return
        for function in self._statements:
            # An AppConfig's ready() has run, so what it has not imported was left out on purpose.
            if isinstance(function, _FUNCTIONS) and function.name != "ready":
                yield from (path for _, path in self._imported(_statements_in(function)))

    def decorators(self) -> set[str]:
        """The dotted paths of the imported decorators on the module's functions."""
        if not self.mentions("@"):
            return set()
        paths, found = dict(self._imported(self._statements)), set()
        if self._tree is None:
            # In a file with a syntax error, any imported name may be one.
            return set(paths.values())
        for function in self._statements:
            for decorator in function.decorator_list if isinstance(function, _FUNCTIONS) else ():
                first, dot, rest = ast.unparse(decorator).partition("(")[0].partition(".")
                if first in paths:
                    found.add(paths[first] + dot + rest)
        return found

    def origin_of(self, name: str) -> str | None:
        """The dotted path from which the module imports this name."""
        return dict(self._imported(self._statements)).get(name)

    def _quoted_paths(self, *signs: bytes) -> list[str]:
        """The strings that look like dotted paths, if the module shows a sign of importing one."""
        found = _DOTTED_PATH.findall(self._text) if any(s in self._text for s in signs) else []
        return [path.decode() for path in found]

    @cached_property
    def _tree(self) -> ast.AST | None:
        return _parse(self._text)

    @cached_property
    def _statements(self) -> list[ast.AST]:
        """Every statement or, if the file has a syntax error, its top-level imports."""
        trees = [self._tree] if self._tree else map(_parse, _TOP_IMPORT.findall(self._text))
        return [statement for tree in trees if tree for statement in _statements_in(tree)]

    def _imported(self, statements: Iterable[ast.AST]) -> Iterator[tuple[str, str]]:
        """Each name that the import statements bind, with its dotted path."""
        for node in statements:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    yield alias.asname or alias.name, alias.name
                    if not alias.asname:
                        yield (top := alias.name.partition(".")[0]), top
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    relative = "." * node.level + (node.module or "")
                    module = importlib.util.resolve_name(relative, self._package)
                    for alias in node.names:
                        yield alias.asname or alias.name, f"{module}.{alias.name}"


def _parse(text: bytes) -> ast.AST | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError):
        return None


def _statements_in(node: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, but much faster, since it does not enter expressions."""
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, field, ()):
            yield child
            yield from _statements_in(child)


def read(name: str) -> Source | None:
    """The module's file, or None if there is no such module or it has no file."""
    spec = _find_spec(name)
    if spec and spec.origin and spec.loader and hasattr(spec.loader, "get_data"):
        with suppress(OSError):
            is_package = spec.submodule_search_locations is not None
            return Source(name, spec.loader.get_data(spec.origin), is_package)
    return None


def along(path: str) -> list[Source]:
    """The modules that importing a dotted path loads, outermost first. It may end in any name."""
    parts = path.split(".")
    names = (".".join(parts[:length]) for length in range(1, len(parts) + 1))
    return list(filter(None, map(read, names)))


def submodules(package: str) -> Iterator[str]:
    """The names of the modules in a package, at any depth. A folder needs no `__init__.py`."""
    folders = _folders(package)
    names = {module.name for module in pkgutil.iter_modules(folders)}
    names.update(found.name for folder in folders for found in Path(folder).glob("*/"))
    for name in sorted(names - {"__main__", "__pycache__"}):
        if not re.search(r"[.\s]", name):
            yield f"{package}.{name}"
            yield from submodules(f"{package}.{name}")


def locations(name: str) -> list[Path]:
    """Where the module is: its file, or its folders if it has no `__init__.py`."""
    spec = _find_spec(name)
    if spec and spec.has_location and spec.origin:
        return [Path(spec.origin)]
    return list(map(Path, _folders(name)))


def _folders(package: str) -> list[str]:
    spec = _find_spec(package)
    return list((spec and spec.submodule_search_locations) or ())


def _find_spec(name: str) -> ModuleSpec | None:
    """Like `importlib.util.find_spec`, but without importing the module's packages."""
    if (module := sys.modules.get(name)) is not None:
        # Not getattr(), which would make a lazy module load.
        spec: ModuleSpec | None = inspect.getattr_static(module, "__spec__", None)
        return spec
    package, _, last = name.rpartition(".")
    if not package:
        return importlib.util.find_spec(name)
    # Given the full name of a folder with no `__init__.py`, it would need the package loaded.
    return PathFinder.find_spec(last, _folders(package))
