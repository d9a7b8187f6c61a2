"""Carries the user's own modules, as source, to executors that lack them.

A module is the user's own if it is a .py file that belongs to neither the standard library, rlspark, Spark nor an
installed package, however the import path reaches it.
"""

import ast
import io
import os
import re
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name, spec_from_file_location
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from rlspark.runtime.serialization import Pickler

_LIBRARIES = [
    Path(folder).resolve()
    for folder in (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
] + [Path(__file__).resolve().parents[1]]
_LIBRARY_FOLDER = re.compile(r"/((site|dist)-packages|[^/]+\.egg|python/pyspark)/")


class Module(NamedTuple):
    path: str
    source: bytes

    @property
    def is_package(self) -> bool:
        return self.path.endswith("__init__.py")


def is_installed(path: Path) -> bool:
    """Whether it belongs to this Python's own libraries, or to rlspark."""
    return any(map(path.resolve().is_relative_to, _LIBRARIES))


def is_own(path: str | None) -> bool:
    if not path or not path.endswith(".py"):
        return False
    real = Path(path).resolve()
    if _LIBRARY_FOLDER.search(str(real)) or is_installed(real):
        return False
    file = Path(os.path.abspath(path))
    for folder in file.parents:
        with suppress(OSError):  # inside an archive, or on another machine
            if str(file.relative_to(folder)) in _installed_files(folder, folder.stat().st_mtime_ns):
                return False
    return True


def with_own_line(error: BaseException) -> str:
    """The error, with the last line of the user's own code that led to it, or else the line that raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    place = next((frame for frame in reversed(frames) if is_own(frame.filename)), frames[-1])
    where = "" if isinstance(error, SyntaxError) else f" ({place.filename}, line {place.lineno})"  # that names its own
    return f"{type(error).__name__}: {error}{where}"


@lru_cache(maxsize=256)
def _installed_files(folder: Path, modified_at: int) -> frozenset[str]:
    """What an installer put in `folder`, as with `pip install --target`. The user's own files may lie beside those."""
    records = (record.read_text("utf-8") for record in folder.glob("*.dist-info/RECORD"))
    return frozenset(line.rsplit(",", 2)[0] for record in records for line in record.splitlines())


def pickle_with_imports(value: Any) -> tuple[bytes, set[str]]:
    """`value` as a pickle, and the modules that the pickle refers to."""
    imports: set[str] = set()

    class Recorder(Pickler):
        def reducer_override(self, obj: Any) -> Any:
            if isinstance(obj, type | FunctionType | ModuleType):
                imports.add(obj.__name__ if isinstance(obj, ModuleType) else str(obj.__module__))
            return super().reducer_override(obj)

    buffer = io.BytesIO()
    Recorder(buffer).dump(value)
    return buffer.getvalue(), imports


def own_modules(names: Iterable[str], beside: Path | None = None) -> dict[str, Module]:
    """The user's own modules among `names`, and those that they import in turn, looked for in `beside` first."""
    found: dict[str, Module] = {}
    seen = {"__main__"}
    waiting = sorted(names)
    while waiting:
        name = waiting.pop()
        if name in seen:
            continue
        seen.add(name)
        path = _locate(name, beside)
        if path is None or not is_own(str(path)) or not path.parent.is_dir():
            continue
        # A namespace package has no file, and travels as an empty one.
        found[name] = module = Module(str(path), path.read_bytes() if path.exists() else b"")
        parent = name.rpartition(".")[0]
        waiting += filter(None, [parent, *imported_names(module.source, name if module.is_package else parent)])
    return dict(sorted(found.items()))


def imported_names(source: bytes, package: str = "") -> Iterator[str]:
    """Every name that an import statement in `source` may load as a module."""
    # Python itself reports these faults, with their place, if the module is ever run.
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    base = resolve_name("." * node.level + (node.module or ""), package)
                    yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _locate(name: str, beside: Path | None) -> Path | None:
    """The file behind a module, found without importing it."""
    loaded = sys.modules.get(name)
    if getattr(loaded, "__file__", None) and not (beside and name in _shipped.modules):
        return Path(str(loaded and loaded.__file__))
    parent, _, child = name.rpartition(".")
    if parent:
        package = _locate(parent, beside)
        folders = [str(package.parent)] if package and package.name == "__init__.py" else []
    else:
        folders = [*([str(beside)] if beside else []), *sys.path]
    spec = None if name in sys.builtin_module_names else PathFinder.find_spec(child, folders)
    if spec and spec.origin:
        return Path(spec.origin)
    return Path(next(iter(spec.submodule_search_locations or [])), "__init__.py") if spec else None


class _ShippedModules(MetaPathFinder, Loader):
    def __init__(self) -> None:
        self.modules: dict[str, Module] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.modules:
            return None
        # A copy on this machine, such as one from py_files, has the module's data files beside it.
        copy = PathFinder.find_spec(name, path)
        location = Path(copy.origin if copy and copy.origin else self.modules[name].path)
        folders = [str(location.parent)] if self.modules[name].is_package else None
        return spec_from_file_location(name, location, loader=self, submodule_search_locations=folders)

    def exec_module(self, module: ModuleType) -> None:
        source = self.modules[module.__name__].source
        exec(compile(source, str(module.__file__), "exec", dont_inherit=True), vars(module))


_shipped = _ShippedModules()


def install(modules: dict[str, Module]) -> None:
    """Makes `modules` importable here. If one has changed since the last call, all of them load afresh."""
    if any(_shipped.modules.get(name, module) != module for name, module in modules.items()):
        for name in modules:
            sys.modules.pop(name, None)
    _shipped.modules.update(modules)
    if modules and _shipped not in sys.meta_path:
        sys.meta_path.insert(0, _shipped)
